#ifndef KERNELS_CPU_AVX512_H
#define KERNELS_CPU_AVX512_H

#include <immintrin.h>

#define VEC_BYTES 64
#include "kernels/cpu/vector.h"

KERNEL_INLINE __mmask16 first_lanes(size_t lanes)
{
    return (__mmask16)((1U << (lanes * sizeof(real) / 4)) - 1);
}

KERNEL_INLINE vec vec_load_part(const void *from, size_t lanes)
{
    return (vec)_mm512_maskz_loadu_ps(first_lanes(lanes), from);
}

KERNEL_INLINE void vec_store_part(void *to, vec value, size_t lanes)
{
    _mm512_mask_storeu_ps(to, first_lanes(lanes), (__m512)value);
}

KERNEL_INLINE vec vec_sqrt(vec value)
{
    return BY_PRECISION(_mm512_sqrt_ps, _mm512_sqrt_pd)(value);
}

#define VEC_MAX BY_PRECISION(_mm512_max_ps, _mm512_max_pd)
#define VEC_MIN BY_PRECISION(_mm512_min_ps, _mm512_min_pd)

#endif
