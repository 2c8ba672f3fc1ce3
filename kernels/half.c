/* Without branches, so that the compiler vectorizes the loops, and without float subnormals. */
#include "kernels/half.h"

#include <stdbool.h>
#include <string.h>

typedef uint16_t loose_u16 __attribute__((aligned(1), may_alias));
typedef uint32_t loose_u32 __attribute__((aligned(1), may_alias));

/* Magnitudes, as the bits of a float. */
enum {
    MAGNITUDE = 0x7fffffff,
    INFINITE = 0x7f800000,
    F16_SMALLEST_NORMAL = (127 - 14) << 23,
    F16_TOO_LARGE = (127 + 16) << 23,
    F16_REBIAS = (127 - 15) << 23,
    F16_DROPPED_BITS = 13
};

static inline int32_t bits_of(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(int32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline int32_t choose(bool condition, int32_t yes, int32_t no)
{
    return no ^ ((yes ^ no) & -(int32_t)condition);
}

static inline uint32_t widen_f16(uint32_t half)
{
    int32_t magnitude = (int32_t)(half & 0x7fff);
    int32_t normal = (magnitude << F16_DROPPED_BITS) + F16_REBIAS;
    normal = choose(magnitude >= 0x7c00, normal | INFINITE, normal);
    int32_t subnormal = bits_of((float)magnitude * 0x1p-24F);
    return (uint32_t)choose(magnitude < 0x400, subnormal, normal) | (half & 0x8000) << 16;
}

/* `nudge` is added to the bits that a normal number drops; `subnormal` is the result for others. */
static inline uint16_t narrow_f16(uint32_t bits, int32_t nudge, int32_t subnormal)
{
    int32_t magnitude = (int32_t)(bits & MAGNITUDE);
    int32_t half = (magnitude - F16_REBIAS + nudge) >> F16_DROPPED_BITS;
    half = choose(magnitude < F16_SMALLEST_NORMAL, subnormal, half);
    half = choose(magnitude >= F16_TOO_LARGE, 0x7c00, half);
    half = choose(magnitude > INFINITE, 0x7e00, half);
    return (uint16_t)((uint32_t)half | (bits >> 16 & 0x8000));
}

static inline float small_magnitude(uint32_t bits)
{
    int32_t magnitude = (int32_t)(bits & MAGNITUDE);
    return float_of(choose(magnitude < F16_SMALLEST_NORMAL, magnitude, 0));
}

static inline uint16_t narrow_bf16(uint32_t bits, uint32_t nudge)
{
    bool is_nan = (int32_t)(bits & MAGNITUDE) > INFINITE;
    return (uint16_t)choose(is_nan, 0x7fc0, (int32_t)((bits + nudge) >> 16));
}

void half_widen(enum half_format format, const void *from, void *to, size_t count)
{
    const loose_u16 *in = from;
    loose_u32 *out = to;
    if (format == HALF_F16)
        for (size_t i = 0; i < count; i++)
            out[i] = widen_f16(in[i]);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = (uint32_t)in[i] << 16;
}

void half_narrow(enum half_format format, const void *from, void *to, size_t count)
{
    const loose_u32 *in = from;
    loose_u16 *out = to;
    if (format == HALF_BF16) {
        for (size_t i = 0; i < count; i++)
            out[i] = narrow_bf16(in[i], 0x7fff + (in[i] >> 16 & 1));
        return;
    }
    /* Beside 0.5, a float's last bit is worth a subnormal f16's, so the addition does the rounding.
     */
    for (size_t i = 0; i < count; i++)
        out[i] = narrow_f16(in[i], 0xfff + (int32_t)(in[i] >> F16_DROPPED_BITS & 1),
                            bits_of(small_magnitude(in[i]) + 0.5F) - bits_of(0.5F));
}

void half_narrow_randomly(enum half_format format, const void *from, const uint16_t *random,
                          void *to, size_t count)
{
    const loose_u32 *in = from;
    loose_u16 *out = to;
    if (format == HALF_BF16)
        for (size_t i = 0; i < count; i++)
            out[i] = narrow_bf16(in[i], random[i]);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = narrow_f16(in[i], random[i] >> (16 - F16_DROPPED_BITS),
                                ((int32_t)(small_magnitude(in[i]) * 0x1p40F) + random[i]) >> 16);
}
