#include "server/store/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE_BYTES = 2 << 20, CACHE_LINE_BYTES = 64 };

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

/* Sparse updates spend much of their time on TLB misses unless the pages are huge. */
static void *map_huge(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, bytes, MADV_HUGEPAGE); /* only advice: small pages work too */
    return memory;
}

void *memory_allocate(struct memory_budget *budget, size_t bytes, struct error *error)
{
    uint64_t used = budget->used_bytes;
    do {
        if (!check_fits(budget->limit_bytes, used, bytes, error))
            return NULL;
    } while (!atomic_compare_exchange_weak(&budget->used_bytes, &used, used + bytes));

    void *memory = NULL;
    if (bytes >= HUGE_PAGE_BYTES)
        memory = map_huge(bytes);
    else if (posix_memalign(&memory, CACHE_LINE_BYTES, bytes ? bytes : 1) != 0)
        memory = NULL;
    if (!memory) {
        budget->used_bytes -= bytes;
        error_set(error, ERROR_EXHAUSTED, "the system refused %zu bytes of memory", bytes);
    }
    return memory;
}

void memory_free(struct memory_budget *budget, void *memory, size_t bytes)
{
    if (!memory)
        return;
    if (bytes >= HUGE_PAGE_BYTES)
        munmap(memory, bytes);
    else
        free(memory);
    budget->used_bytes -= bytes;
}
