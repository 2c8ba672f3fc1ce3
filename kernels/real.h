/* The element type of one build of the kernels. Define REAL_BITS as 32 or 64 first. */
#ifndef KERNELS_REAL_H
#define KERNELS_REAL_H

#include <float.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/inline.h"

#if REAL_BITS == 32
#define BY_PRECISION(f32, f64) f32
#else
#define BY_PRECISION(f32, f64) f64
#endif

typedef BY_PRECISION(float, double) real;
typedef BY_PRECISION(int32_t, int64_t) real_bits;
#define REAL_MAX BY_PRECISION(FLT_MAX, DBL_MAX)
#define real_sqrt BY_PRECISION(sqrtf, sqrt)

/* The CPU takes subnormal numbers as zero. A GPU can be told to for float, but not for double. */
KERNEL_INLINE real flushed(real value)
{
    return BY_PRECISION(value, fabs(value) < DBL_MIN ? copysign(0.0, value) : value);
}

#endif
