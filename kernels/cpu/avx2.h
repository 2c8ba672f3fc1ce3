#ifndef KERNELS_CPU_AVX2_H
#define KERNELS_CPU_AVX2_H

#include <immintrin.h>

#define VEC_BYTES 32
#include "kernels/cpu/vector.h"

KERNEL_INLINE __m256i first_lanes(size_t lanes)
{
    __m256i words = _mm256_set1_epi32((int)(lanes * sizeof(real) / 4));
    return _mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

KERNEL_INLINE vec vec_load_part(const void *from, size_t lanes)
{
    return (vec)_mm256_maskload_ps(from, first_lanes(lanes));
}

KERNEL_INLINE void vec_store_part(void *to, vec value, size_t lanes)
{
    _mm256_maskstore_ps(to, first_lanes(lanes), (__m256)value);
}

KERNEL_INLINE vec vec_sqrt(vec value)
{
    return BY_PRECISION(_mm256_sqrt_ps, _mm256_sqrt_pd)(value);
}

#define VEC_MAX BY_PRECISION(_mm256_max_ps, _mm256_max_pd)
#define VEC_MIN BY_PRECISION(_mm256_min_ps, _mm256_min_pd)

#endif
