#include "server/config/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The `index`th word of a file. One that is missing, or is "max" or -1, is no limit. */
static double limit_in(const char *directory, const char *name, int index)
{
    char path[3 * PATH_MAX], words[2][32];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return INFINITY;
    double number =
        fscanf(file, "%31s %31s", words[0], words[1]) > index ? strtod(words[index], NULL) : 0;
    fclose(file);
    return number > 0 ? number : INFINITY;
}

typedef double limit_fn(const char *directory, bool is_version_2);

static double memory_limit(const char *directory, bool is_version_2)
{
    return limit_in(directory, is_version_2 ? "memory.max" : "memory.limit_in_bytes", 0);
}

static double cpu_limit(const char *directory, bool is_version_2)
{
    double quota = limit_in(directory, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    double period =
        limit_in(directory, is_version_2 ? "cpu.max" : "cpu.cfs_period_us", is_version_2);
    return isinf(period) ? INFINITY : quota / period;
}

/* Any ancestor may have the tightest. In a container only the top of the path may be there. */
static double limit_along(const char *root, const char *mount, char *group, limit_fn *limit_of)
{
    double limit = INFINITY;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        char directory[2 * PATH_MAX];
        snprintf(directory, sizeof directory, "%s/sys/fs/cgroup/%s%s", root, mount, group);
        limit = fmin(limit, limit_of(directory, !mount[0]));
    }
    return limit;
}

static bool is_listed(char *list, const char *name)
{
    while (list)
        if (strcmp(strsep(&list, ","), name) == 0)
            return true;
    return false;
}

static double tightest(const char *root, const char *controller, limit_fn *limit_of)
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(line, "re");
    if (!groups)
        return INFINITY;
    double limit = INFINITY;
    while (fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (group && !controllers[0]) /* version 2 has one tree for all */
            limit = fmin(limit, limit_along(root, "", group, limit_of));
        else if (group && is_listed(controllers, controller))
            limit = fmin(limit, limit_along(root, controller, group, limit_of));
    }
    fclose(groups);
    return limit;
}

double cgroup_memory_bytes(const char *root)
{
    return tightest(root, "memory", memory_limit);
}

double cgroup_cpus(const char *root)
{
    return tightest(root, "cpu", cpu_limit);
}
