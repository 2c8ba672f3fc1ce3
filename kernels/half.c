/* Each format has a loop of its own, which the compiler vectorizes. */
#include "kernels/half.h"

#include "kernels/half_bits.h"

typedef uint16_t loose_u16 __attribute__((aligned(1), may_alias));
typedef uint32_t loose_u32 __attribute__((aligned(1), may_alias));

void half_widen(enum half_format format, const void *from, void *to, size_t count)
{
    const loose_u16 *in = from;
    loose_u32 *out = to;
    if (format == HALF_F16)
        for (size_t i = 0; i < count; i++)
            out[i] = widen_one(HALF_F16, in[i]);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = widen_one(HALF_BF16, in[i]);
}

void half_narrow(enum half_format format, const void *from, void *to, size_t count)
{
    const loose_u32 *in = from;
    loose_u16 *out = to;
    if (format == HALF_F16)
        for (size_t i = 0; i < count; i++)
            out[i] = narrow_one(HALF_F16, in[i]);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = narrow_one(HALF_BF16, in[i]);
}

void half_narrow_randomly(enum half_format format, const void *from, const uint16_t *random,
                          void *to, size_t count)
{
    const loose_u32 *in = from;
    loose_u16 *out = to;
    if (format == HALF_F16)
        for (size_t i = 0; i < count; i++)
            out[i] = narrow_one_randomly(HALF_F16, in[i], random[i]);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = narrow_one_randomly(HALF_BF16, in[i], random[i]);
}
