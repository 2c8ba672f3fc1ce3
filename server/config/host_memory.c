#include "server/config/host_memory.h"

#include <unistd.h>

#include "server/config/cgroup.h"

static const uint64_t LEAST_REQUEST_BYTES = 32 << 20; /* as for the setting */
static const uint64_t USUAL_LEAST_REQUEST_BYTES = 128 << 20;
static const uint64_t USUAL_MOST_REQUEST_BYTES = UINT64_C(4) << 30;
static const uint64_t LEAST_VARIABLE_BYTES = 1 << 20;

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t most(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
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

/* They keep their usual least while that leaves the variables something. */
static uint64_t requests_within(uint64_t space_bytes)
{
    uint64_t usual = least(USUAL_LEAST_REQUEST_BYTES, space_bytes / 3);
    return most(most(space_bytes / 8, usual), LEAST_REQUEST_BYTES);
}

bool memory_plan_fit(const struct settings *settings, uint64_t space_bytes,
                     struct memory_plan *plan, struct error *error)
{
    uint64_t requests = plan->request_bytes;
    if (!settings->request_memory_bytes)
        requests = least(requests, requests_within(space_bytes));
    /* Requests pass their shares for a moment, and what they free is not unmapped at once. */
    uint64_t needed = requests + least(requests, USUAL_LEAST_REQUEST_BYTES);
    if (space_bytes < needed + LEAST_VARIABLE_BYTES)
        return fail(
            error, ERROR_INVALID,
            "ulimit -v or -d is at least %s too low for %u threads and a request-memory of %s",
            size_text(needed + LEAST_VARIABLE_BYTES - space_bytes).text, settings->threads,
            size_text(requests).text);
    /* The allocator rounds a size up by as much as a quarter. */
    uint64_t rest = (space_bytes - needed) / 5 * 4;
    struct memory_plan before = *plan;
    plan->request_bytes = requests;
    bool on_gpu = settings->gpu != NO_GPU;
    plan->staged_bytes =
        least(plan->staged_bytes, requests / REQUEST_MEMORY_SHARES + (on_gpu ? rest : 0));
    if (!on_gpu)
        plan->variable_bytes = least(plan->variable_bytes, rest);
    plan->is_cut = requests < before.request_bytes || plan->variable_bytes < before.variable_bytes;
    return true;
}
