#include "server/config/host_memory.h"

#include <unistd.h>

#include "server/config/cgroup.h"

static const uint64_t USUAL_LEAST_REQUEST_BYTES = 128 << 20;
static const uint64_t USUAL_MOST_REQUEST_BYTES = UINT64_C(4) << 30;

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

uint64_t host_memory_bytes(const char *root)
{
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    double limit = cgroup_memory_bytes(root);
    return limit < (double)bytes ? (uint64_t)limit : bytes;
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
                "request-memory is part of the memory-limit, so it must be under %s",
                size_text(limit).text);
}
