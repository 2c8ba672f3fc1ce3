/*
 * The scalar target, and the model for the others: each defines `vec` with C's arithmetic and
 * comparisons, LANES, and the functions below. Loads and stores touch `lanes` elements and no more.
 */
#ifndef KERNELS_CPU_SCALAR_H
#define KERNELS_CPU_SCALAR_H

#include <string.h>

#include "kernels/real.h"

typedef real vec;
typedef int vec_mask;
enum { LANES = 1 };

KERNEL_INLINE vec vec_splat(real value)
{
    return value;
}

KERNEL_INLINE vec vec_load(const void *from, size_t lanes)
{
    vec value;
    memcpy(&value, from, lanes * sizeof(real));
    return value;
}

KERNEL_INLINE void vec_store(void *to, vec value, size_t lanes)
{
    memcpy(to, &value, lanes * sizeof(real));
}

KERNEL_INLINE vec vec_sqrt(vec value)
{
    return real_sqrt(value);
}

KERNEL_INLINE vec vec_select(vec_mask condition, vec yes, vec no)
{
    return condition ? yes : no;
}

#endif
