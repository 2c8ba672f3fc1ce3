/* The CUDA target of `lock_free` variables: one element a thread, by compare-and-swap. */
#ifndef KERNELS_CUDA_ATOMIC_CUH
#define KERNELS_CUDA_ATOMIC_CUH

#include <string.h>

#include "kernels/real.h"

constexpr uint32_t LANES = 1;
constexpr bool ATOMIC = true;

#include "kernels/cuda/vector.cuh"

/* The expression is worked out again on a retry: adding a stale difference can blow a step up. */
#define UPDATE(name, cell, expression)                                            \
    do {                                                                          \
        typedef BY_PRECISION(unsigned, unsigned long long) word_;                 \
        word_ *address_ = (word_ *)(cell).address;                                \
        word_ seen_ = *(volatile word_ *)address_;                                \
        word_ expected_, wanted_;                                                 \
        do {                                                                      \
            expected_ = seen_;                                                    \
            memcpy(&(name), &expected_, sizeof(real));                            \
            (name) = (expression);                                                \
            memcpy(&wanted_, &(name), sizeof(real));                              \
        } while ((seen_ = atomicCAS(address_, expected_, wanted_)) != expected_); \
    } while (0)

#define UPDATE_ONE UPDATE

#endif
