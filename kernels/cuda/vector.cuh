/* `vec` for a CUDA thread: LANES elements in registers. Include wide.cuh or atomic.cuh instead. */
#ifndef KERNELS_CUDA_VECTOR_CUH
#define KERNELS_CUDA_VECTOR_CUH

#include "kernels/real.h"

struct alignas(LANES * sizeof(real)) vec {
    real lane[LANES];
};

struct vec_mask {
    bool lane[LANES];
};

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `i`
#define FOR_LANES(i) \
    UNROLLED         \
    for (size_t i = 0; i < LANES; i++)
// NOLINTEND(bugprone-macro-parentheses)

#define DEFINE_ARITHMETIC(op)                                              \
    KERNEL_INLINE vec operator op(vec a, vec b)                            \
    {                                                                      \
        FOR_LANES(i)                                                       \
            a.lane[i] = flushed(flushed(a.lane[i]) op flushed(b.lane[i])); \
        return a;                                                          \
    }                                                                      \
    KERNEL_INLINE void operator op##=(vec &a, vec b)                       \
    {                                                                      \
        a = a op b;                                                        \
    }
DEFINE_ARITHMETIC(+)
DEFINE_ARITHMETIC(-)
DEFINE_ARITHMETIC(*)
DEFINE_ARITHMETIC(/)

#define DEFINE_COMPARISON(op)                                        \
    KERNEL_INLINE vec_mask operator op(vec a, vec b)                 \
    {                                                                \
        vec_mask mask;                                               \
        FOR_LANES(i)                                                 \
            mask.lane[i] = flushed(a.lane[i]) op flushed(b.lane[i]); \
        return mask;                                                 \
    }
DEFINE_COMPARISON(<)
DEFINE_COMPARISON(>)
DEFINE_COMPARISON(==)

KERNEL_INLINE vec operator-(vec a)
{
    FOR_LANES(i)
        a.lane[i] = -a.lane[i];
    return a;
}

KERNEL_INLINE vec vec_splat(real value)
{
    vec result;
    FOR_LANES(i)
        result.lane[i] = value;
    return result;
}

/* These two go element by element. memory.cuh has the wide accesses. */
KERNEL_INLINE vec vec_load(const real *from, size_t lanes)
{
    vec result;
    FOR_LANES(i)
        result.lane[i] = i < lanes ? from[i] : 0;
    return result;
}

KERNEL_INLINE void vec_store(real *to, vec value, size_t lanes)
{
    FOR_LANES(i)
        if (i < lanes)
            to[i] = value.lane[i];
}

KERNEL_INLINE vec vec_sqrt(vec value)
{
    FOR_LANES(i)
        value.lane[i] = real_sqrt(flushed(value.lane[i]));
    return value;
}

KERNEL_INLINE vec vec_select(vec_mask condition, vec yes, vec no)
{
    FOR_LANES(i)
        yes.lane[i] = condition.lane[i] ? yes.lane[i] : no.lane[i];
    return yes;
}

#endif
