/* What nvcc gives device code, for the host's C++ compiler. */
#ifndef STANDIN_INTRINSICS_H
#define STANDIN_INTRINSICS_H

#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

struct standin_index {
    unsigned x;
};
extern __thread struct standin_index threadIdx, blockIdx;

/* Waits for all the lanes of `mask` to offer a value, and gives that of lane `source`. */
uint64_t standin_shuffle(uint32_t mask, uint64_t value, unsigned source);

#ifdef __cplusplus
}

/* NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names */
#define __global__
#define __device__
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __builtin_assume(condition)

template <typename Value>
static Value shuffle_from(uint32_t mask, Value value, unsigned source)
{
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = standin_shuffle(mask, bits, source);
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <typename Value>
static Value __shfl_sync(uint32_t mask, Value value, int source, int width)
{
    return shuffle_from(mask, value, threadIdx.x % 32 / width * width + source);
}

template <typename Value>
static Value __shfl_xor_sync(uint32_t mask, Value value, int flipped)
{
    return shuffle_from(mask, value, threadIdx.x % 32 ^ flipped);
}
/* NOLINTEND(bugprone-reserved-identifier) */

template <typename Word>
static Word atomicCAS(Word *address, Word expected, Word wanted)
{
    return __sync_val_compare_and_swap(address, expected, wanted);
}
#endif

#endif
