/* The target of `lock_free` variables: scalar, with every update one compare-and-swap. */
#ifndef KERNELS_CPU_ATOMIC_H
#define KERNELS_CPU_ATOMIC_H

#include "kernels/cpu/scalar.h"

/* The expression is worked out again on a retry: adding a stale difference can blow a step up. */
#define UPDATE(name, cell, expression)                                                         \
    do {                                                                                       \
        real *address_ = (cell).address;                                                       \
        real seen_;                                                                            \
        __atomic_load(address_, &seen_, __ATOMIC_RELAXED);                                     \
        do {                                                                                   \
            (name) = seen_;                                                                    \
            (name) = (expression);                                                             \
        } while (!__atomic_compare_exchange(address_, &seen_, &(name), true, __ATOMIC_RELAXED, \
                                            __ATOMIC_RELAXED));                                \
    } while (0)

#define UPDATE_ONE UPDATE

#endif
