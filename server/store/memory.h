/* The memory of variables, counted against a limit. */
#ifndef STORE_MEMORY_H
#define STORE_MEMORY_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "server/store/device.h"

struct memory_budget {
    uint64_t limit_bytes;
    _Atomic uint64_t used_bytes;

    /* Staged gradients have a share of their own, and then borrow. */
    _Atomic uint64_t staged_bytes;
    uint64_t staged_share_bytes;
};

/* What staged gradients take beyond their share, and how much of that the variables cannot spare.
 */
uint64_t memory_borrowed(const struct memory_budget *budget);
uint64_t memory_staged_excess(const struct memory_budget *budget);

/* Fails with the sizes. */
bool memory_check_fits(struct memory_budget *budget, uint64_t bytes, struct error *error);

/* Counts them, before the caller allocates them. */
bool memory_reserve(struct memory_budget *budget, uint64_t bytes, struct error *error);

static inline bool fail_device_full(size_t bytes, struct error *error)
{
    return fail(error, ERROR_EXHAUSTED, "the device is out of memory: it refused %zu bytes", bytes);
}

#endif
