/* Each format has a loop of its own, which the compiler vectorizes. */
#include "kernels/half.h"

#include "kernels/half_bits.h"

typedef uint16_t loose_u16 __attribute__((aligned(1), may_alias));
typedef uint32_t loose_u32 __attribute__((aligned(1), may_alias));

#ifdef __x86_64__
#include <immintrin.h>

enum { F16C_LANES = 8 };

/* These two give how many they have done. They agree with the rest but in the bits of a NaN. */
__attribute__((target("f16c"))) static size_t widen_by_f16c(const loose_u16 *in, loose_u32 *out,
                                                            size_t count)
{
    size_t i = 0;
    for (; i + F16C_LANES <= count; i += F16C_LANES)
        _mm256_storeu_ps((void *)&out[i], _mm256_cvtph_ps(_mm_loadu_si128((const void *)&in[i])));
    return i;
}

__attribute__((target("f16c"))) static size_t narrow_by_f16c(const loose_u32 *in, loose_u16 *out,
                                                             size_t count)
{
    size_t i = 0;
    for (; i + F16C_LANES <= count; i += F16C_LANES)
        _mm_storeu_si128((void *)&out[i], _mm256_cvtps_ph(_mm256_loadu_ps((const void *)&in[i]),
                                                          _MM_FROUND_TO_NEAREST_INT));
    return i;
}

/* Every processor with AVX2 has F16C, for which not every compiler has a name. */
#define BY_HARDWARE(convert, ...) (__builtin_cpu_supports("avx2") ? convert(__VA_ARGS__) : 0)
#else
#define BY_HARDWARE(convert, ...) 0
#endif

WIDE_CLONES void half_widen(enum half_format format, const void *from, void *to, size_t count)
{
    const loose_u16 *in = from;
    loose_u32 *out = to;
    if (format == HALF_F16)
        for (size_t i = BY_HARDWARE(widen_by_f16c, in, out, count); i < count; i++)
            out[i] = widen_one(HALF_F16, in[i]);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = widen_one(HALF_BF16, in[i]);
}

WIDE_CLONES void half_narrow(enum half_format format, const void *from, void *to, size_t count)
{
    const loose_u32 *in = from;
    loose_u16 *out = to;
    if (format == HALF_F16)
        for (size_t i = BY_HARDWARE(narrow_by_f16c, in, out, count); i < count; i++)
            out[i] = narrow_one(HALF_F16, in[i]);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = narrow_one(HALF_BF16, in[i]);
}

WIDE_CLONES void half_narrow_randomly(enum half_format format, const void *from,
                                      const uint16_t *random, void *to, size_t count)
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
