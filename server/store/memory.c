#include "server/store/memory.h"

static bool check_fits(uint64_t limit, uint64_t used, uint64_t bytes, struct error *error)
{
    const double mib = 1 << 20;
    return used + bytes <= limit ||
           fail(
               error, ERROR_EXHAUSTED,
               "it needs %.1f MiB on this shard, which uses %.1f MiB of a memory-limit of %.1f MiB",
               (double)bytes / mib, (double)used / mib, (double)limit / mib);
}

bool memory_check_fits(struct memory_budget *budget, uint64_t bytes, struct error *error)
{
    return check_fits(budget->limit_bytes, budget->used_bytes, bytes, error);
}

void *memory_allocate(struct memory_budget *budget, size_t bytes, struct error *error)
{
    uint64_t used = budget->used_bytes;
    do {
        if (!check_fits(budget->limit_bytes, used, bytes, error))
            return NULL;
    } while (!atomic_compare_exchange_weak(&budget->used_bytes, &used, used + bytes));

    void *memory = budget->device->allocate(budget->device, bytes ? bytes : 1);
    if (!memory) {
        budget->used_bytes -= bytes;
        error_set(error, ERROR_EXHAUSTED, "the device is out of memory: it refused %zu bytes",
                  bytes);
    }
    return memory;
}

void memory_free(struct memory_budget *budget, void *memory, size_t bytes)
{
    if (!memory)
        return;
    budget->device->release(budget->device, memory, bytes);
    budget->used_bytes -= bytes;
}
