/*
 * What the vector targets share. Each one first defines VEC_BYTES, and afterwards vec_sqrt and the
 * two functions that move a part of a vector.
 */
#ifndef KERNELS_CPU_VECTOR_H
#define KERNELS_CPU_VECTOR_H

#include <string.h>

#include "kernels/real.h"

typedef real vec __attribute__((vector_size(VEC_BYTES)));
typedef real_bits vec_mask __attribute__((vector_size(VEC_BYTES)));
enum { LANES = VEC_BYTES / sizeof(real) };

KERNEL_INLINE vec vec_load_part(const void *from, size_t lanes);
KERNEL_INLINE void vec_store_part(void *to, vec value, size_t lanes);

KERNEL_INLINE vec vec_splat(real value)
{
    return value - (vec){0}; /* subtracting keeps the sign of -0 */
}

KERNEL_INLINE vec vec_load(const void *from, size_t lanes)
{
    if (lanes != LANES)
        return vec_load_part(from, lanes);
    vec value;
    memcpy(&value, from, sizeof value);
    return value;
}

KERNEL_INLINE void vec_store(void *to, vec value, size_t lanes)
{
    if (lanes != LANES)
        vec_store_part(to, value, lanes);
    else
        memcpy(to, &value, sizeof value);
}

KERNEL_INLINE vec vec_select(vec_mask condition, vec yes, vec no)
{
    /* GCC would fold the mask into a copy of what made `yes` or `no`, and so divide twice. */
#if VEC_BYTES == 64
    __asm__("" : "+v"(yes), "+v"(no));
#endif
    return (vec)((condition & (vec_mask)yes) | (~condition & (vec_mask)no));
}

#endif
