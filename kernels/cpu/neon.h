#ifndef KERNELS_CPU_NEON_H
#define KERNELS_CPU_NEON_H

#include <arm_neon.h>

#define VEC_BYTES 16
#include "kernels/cpu/vector.h"

/* NEON has no masked moves. Loops of a fixed length unroll into single-lane ones. */
KERNEL_INLINE vec vec_load_part(const void *from, size_t lanes)
{
    vec value = {0};
    for (size_t i = 0; i < LANES - 1; i++) {
        real element = 0;
        if (i < lanes)
            memcpy(&element, (const char *)from + i * sizeof element, sizeof element);
        value[i] = element;
    }
    return value;
}

KERNEL_INLINE void vec_store_part(void *to, vec value, size_t lanes)
{
    for (size_t i = 0; i < LANES - 1; i++) {
        real element = value[i];
        if (i < lanes)
            memcpy((char *)to + i * sizeof element, &element, sizeof element);
    }
}

KERNEL_INLINE vec vec_sqrt(vec value)
{
    return (vec)BY_PRECISION(vsqrtq_f32((float32x4_t)value), vsqrtq_f64((float64x2_t)value));
}

#endif
