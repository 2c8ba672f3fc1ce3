/* The memory of variables, counted against a limit. */
#ifndef STORE_MEMORY_H
#define STORE_MEMORY_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "server/store/device.h"

/* Has the allocator keep at most that much freed memory, and gives how much it does keep. */
typedef uint64_t memory_trim_fn(uint64_t most_bytes);

struct memory_budget {
    uint64_t limit_bytes;
    _Atomic uint64_t used_bytes;

    /* Staged gradients have a share of their own, and then borrow. */
    _Atomic uint64_t staged_bytes;
    uint64_t staged_share_bytes;

    memory_trim_fn *trim;           /* may be NULL */
    _Atomic int64_t headroom_bytes; /* that may be taken before it asks the allocator again */
};

/* What staged gradients take beyond their share, and how much of that the variables cannot spare.
 */
uint64_t memory_borrowed(const struct memory_budget *budget);
uint64_t memory_staged_excess(const struct memory_budget *budget);

/* Fails with the sizes. */
bool memory_check_fits(struct memory_budget *budget, uint64_t bytes, struct error *error);

/* Counts them, before the caller allocates them. */
bool memory_reserve(struct memory_budget *budget, uint64_t bytes, struct error *error);

/* For bytes that were counted earlier, and are about to be allocated. */
void memory_make_room(struct memory_budget *budget, uint64_t bytes);

/* Counts a staged item, whether or not it fits. */
void memory_count_staged(struct memory_budget *budget, uint64_t bytes);

static inline bool fail_device_full(size_t bytes, struct error *error)
{
    return fail(error, ERROR_EXHAUSTED, "the device is out of memory: it refused %zu bytes", bytes);
}

#endif
