/*
 * What half.h does, for one number, with a float as its bits. There are no branches but on the
 * format, so that loops over these vectorize, and no float subnormals.
 */
#ifndef KERNELS_HALF_BITS_H
#define KERNELS_HALF_BITS_H

#include <stdbool.h>
#include <string.h>

#include "kernels/half.h"
#include "kernels/inline.h"

/* Magnitudes, as the bits of a float. */
enum {
    MAGNITUDE = 0x7fffffff,
    INFINITE = 0x7f800000,
    F16_SMALLEST_NORMAL = (127 - 14) << 23,
    F16_TOO_LARGE = (127 + 16) << 23,
    F16_REBIAS = (127 - 15) << 23,
    F16_DROPPED_BITS = 13
};

KERNEL_FUNCTION int32_t bits_of(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

KERNEL_FUNCTION float float_of(int32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

KERNEL_FUNCTION int32_t choose(bool condition, int32_t yes, int32_t no)
{
    return no ^ ((yes ^ no) & -(int32_t)condition);
}

KERNEL_FUNCTION uint32_t widen_f16(uint32_t half)
{
    int32_t magnitude = (int32_t)(half & 0x7fff);
    int32_t normal = (magnitude << F16_DROPPED_BITS) + F16_REBIAS;
    normal = choose(magnitude >= 0x7c00, normal | INFINITE, normal);
    int32_t subnormal = bits_of((float)magnitude * 0x1p-24F);
    return (uint32_t)choose(magnitude < 0x400, subnormal, normal) | (half & 0x8000) << 16;
}

/* `nudge` is added to the bits that a normal number drops; `subnormal` is the result for others. */
KERNEL_FUNCTION uint16_t narrow_f16(uint32_t bits, int32_t nudge, int32_t subnormal)
{
    int32_t magnitude = (int32_t)(bits & MAGNITUDE);
    int32_t half = (magnitude - F16_REBIAS + nudge) >> F16_DROPPED_BITS;
    half = choose(magnitude < F16_SMALLEST_NORMAL, subnormal, half);
    half = choose(magnitude >= F16_TOO_LARGE, 0x7c00, half);
    half = choose(magnitude > INFINITE, 0x7e00, half);
    return (uint16_t)((uint32_t)half | (bits >> 16 & 0x8000));
}

KERNEL_FUNCTION float small_magnitude(uint32_t bits)
{
    int32_t magnitude = (int32_t)(bits & MAGNITUDE);
    return float_of(choose(magnitude < F16_SMALLEST_NORMAL, magnitude, 0));
}

KERNEL_FUNCTION uint16_t narrow_bf16(uint32_t bits, uint32_t nudge)
{
    bool is_nan = (int32_t)(bits & MAGNITUDE) > INFINITE;
    return (uint16_t)choose(is_nan, 0x7fc0, (int32_t)((bits + nudge) >> 16));
}

KERNEL_INLINE uint32_t widen_one(enum half_format format, uint16_t half)
{
    return format == HALF_F16 ? widen_f16(half) : (uint32_t)half << 16;
}

KERNEL_INLINE uint16_t narrow_one(enum half_format format, uint32_t bits)
{
    if (format == HALF_BF16)
        return narrow_bf16(bits, 0x7fff + (bits >> 16 & 1));
    /* Beside 0.5, a float's last bit is worth a subnormal f16's, so the addition rounds. */
    return narrow_f16(bits, 0xfff + (int32_t)(bits >> F16_DROPPED_BITS & 1),
                      bits_of(small_magnitude(bits) + 0.5F) - bits_of(0.5F));
}

KERNEL_INLINE uint16_t narrow_one_randomly(enum half_format format, uint32_t bits, uint16_t random)
{
    if (format == HALF_BF16)
        return narrow_bf16(bits, random);
    return narrow_f16(bits, random >> (16 - F16_DROPPED_BITS),
                      ((int32_t)(small_magnitude(bits) * 0x1p40F) + random) >> 16);
}

#endif
