/* Moving a site between the device's memory and registers. */
#ifndef KERNELS_CUDA_MEMORY_CUH
#define KERNELS_CUDA_MEMORY_CUH

#include "kernels/cuda/walk.cuh"
#include "kernels/half_bits.h"

struct alignas(LANES * sizeof(uint16_t)) half_vec {
    uint16_t lane[LANES];
};

/* The compiler cannot tell where a pointer out of a job leads, and would use slower accesses. */
template <typename Element>
KERNEL_INLINE Element *element_at(const void *array, size_t offset)
{
    __builtin_assume(__isGlobal(array));
    return (Element *)array + offset;
}

/* NULL reads as zeros, as do the lanes past the site. */
KERNEL_INLINE vec load(const void *array, size_t offset, struct site site)
{
    if (!array)
        return vec_splat(0);
    const real *from = element_at<real>(array, offset);
    return site.wide ? *(const vec *)from : vec_load(from, site.lanes);
}

/* NULL takes nothing. */
KERNEL_INLINE void store(void *array, size_t offset, struct site site, vec value)
{
    if (array && site.wide)
        *(vec *)element_at<real>(array, offset) = value;
    else if (array)
        vec_store(element_at<real>(array, offset), value, site.lanes);
}

KERNEL_INLINE bool has_halves(const struct job *job)
{
    return REAL_BITS == 32 && !ATOMIC && job->storage;
}

KERNEL_INLINE vec load_weights(const struct job *job, struct site site)
{
    if (!has_halves(job))
        return load(job->weights, site.stored, site);
    const uint16_t *from = element_at<uint16_t>(job->weights, site.stored);
    half_vec halves;
    if (site.wide)
        halves = *(const half_vec *)from;
    else
        FOR_LANES(i)
            halves.lane[i] = i < site.lanes ? from[i] : 0;
    vec x;
    FOR_LANES(i)
        x.lane[i] = float_of((int32_t)widen_one(job->storage, halves.lane[i]));
    return x;
}

/* Out of line, as are the other random numbers: they are long, and every staged kernel has them. */
static __device__ __noinline__ half_vec rounding_bits(uint64_t key, struct element_id first,
                                                      size_t width)
{
    half_vec random;
    random_words(key, first, width, LANES, random.lane);
    return random;
}

KERNEL_INLINE void store_weights(const struct job *job, struct site site, vec x)
{
    if (!has_halves(job)) {
        store(job->weights, site.stored, site, x);
        return;
    }
    half_vec halves = {};
    if (job->stages.stochastic)
        halves = rounding_bits(job->stages.key, first_element(job, site), job->width);
    FOR_LANES(i) {
        uint32_t bits = (uint32_t)bits_of((float)x.lane[i]);
        halves.lane[i] = job->stages.stochastic
                             ? narrow_one_randomly(job->storage, bits, halves.lane[i])
                             : narrow_one(job->storage, bits);
    }
    uint16_t *to = element_at<uint16_t>(job->weights, site.stored);
    if (site.wide)
        *(half_vec *)to = halves;
    else
        FOR_LANES(i)
            if (i < site.lanes)
                to[i] = halves.lane[i];
}

#endif
