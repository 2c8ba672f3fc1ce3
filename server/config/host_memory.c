#include "server/config/host_memory.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const uint64_t USUAL_LEAST_REQUEST_BYTES = 128 << 20;
static const uint64_t USUAL_MOST_REQUEST_BYTES = UINT64_C(4) << 30;

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* A file that is missing, or says "max", sets none. */
static uint64_t limit_in(const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return UINT64_MAX;
    char text[32];
    uint64_t bytes = fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;
    fclose(file);
    return bytes ? bytes : UINT64_MAX;
}

/* Any ancestor may have the tightest. In a container only the top of the path may be there. */
static uint64_t limit_along(const char *root, const char *mount, char *group, const char *name)
{
    uint64_t bytes = UINT64_MAX;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s/sys/fs/cgroup%s%s/%s", root, mount, group, name);
        bytes = least(bytes, limit_in(path));
    }
    return bytes;
}

uint64_t host_memory_bytes(const char *root)
{
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(line, "re");
    if (!groups)
        return bytes;
    while (fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (group && !controllers[0]) /* version 2 */
            bytes = least(bytes, limit_along(root, "", group, "memory.max"));
        else if (group && strcmp(controllers, "memory") == 0)
            bytes = least(bytes, limit_along(root, "/memory", group, "memory.limit_in_bytes"));
    }
    fclose(groups);
    return bytes;
}

bool memory_plan_make(const struct settings *settings, uint64_t host_bytes,
                      struct memory_plan *plan, struct error *error)
{
    bool on_gpu = settings->gpu != NO_GPU;
    uint64_t limit =
        settings->memory_limit_bytes && !on_gpu ? settings->memory_limit_bytes : host_bytes / 5 * 4;
    uint64_t given = settings->request_memory_bytes;
    uint64_t kept = given ? given : least(limit / 8, USUAL_MOST_REQUEST_BYTES);
    uint64_t requests =
        given || kept > USUAL_LEAST_REQUEST_BYTES ? kept : USUAL_LEAST_REQUEST_BYTES;
    uint64_t rest = limit - least(kept, limit);
    *plan =
        (struct memory_plan){on_gpu ? settings->memory_limit_bytes : rest, requests,
                             requests / REQUEST_MEMORY_SHARES + (on_gpu ? rest : 0), host_bytes};
    return on_gpu || kept < limit ||
           fail(error, ERROR_INVALID,
                "request-memory is part of the memory-limit, so it must be under %.1f MiB",
                (double)limit / (1 << 20));
}
