/*
 * Functions written out in + - * /, because libm's differ in the last bit from one platform to the
 * next.
 */
#ifndef KERNELS_RULES_PORTABLE_H
#define KERNELS_RULES_PORTABLE_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "kernels/inline.h"

struct pair {
    double value[2];
};

/* A GPU keeps an array in registers only if every index is a constant. */
KERNEL_FUNCTION double pair_member(struct pair pair, size_t column)
{
    return column % 2 ? pair.value[1] : pair.value[0];
}

KERNEL_FUNCTION double whole_power(double base, uint64_t exponent)
{
    double power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        power = exponent & 1 ? power * base : power;
    return power;
}

/* For a positive normal x: e ln 2 + 2 atanh((f - 1) / (f + 1)), with x = f 2^e and f near 1. */
KERNEL_FUNCTION double portable_log(double x)
{
    const int64_t sqrt_half_bits = 0x3fe6a09e667f3bcd;
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    int32_t exponent = (int32_t)((uint64_t)(bits - sqrt_half_bits) >> 32) >> 20;
    bits -= (int64_t)((uint64_t)exponent << 52);
    memcpy(&x, &bits, sizeof x);

    double s = (x - 1) / (x + 1);
    double series = 0;
    UNROLLED
    for (int n = 19; n >= 1; n -= 2)
        series = series * (s * s) + 1.0 / n;
    return (double)exponent * M_LN2 + 2 * s * series;
}

/* The cosine and sine of `turns` whole circles, for turns in [0, 1). */
KERNEL_FUNCTION struct pair portable_circle(double turns)
{
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is not negative, and a tie may go either way
    int quarter = (int)(turns * 4 + 0.5);
    double angle = (turns * 4 - quarter) * M_PI_2;
    double cosine = 1;
    double sine = 1;
    UNROLLED
    for (int n = 16; n >= 2; n -= 2) {
        cosine = 1 - cosine * (angle * angle * (1.0 / (n * (n - 1))));
        sine = 1 - sine * (angle * angle * (1.0 / (n * (n + 1))));
    }
    sine *= angle;
    double x = quarter & 1 ? -sine : cosine;
    double y = quarter & 1 ? cosine : sine;
    struct pair pair = {{quarter & 2 ? -x : x, quarter & 2 ? -y : y}};
    return pair;
}

/* 2^n e^r, with r small. It saturates where a double would overflow or be subnormal. */
KERNEL_FUNCTION double portable_exp(double x)
{
    x = x > 709 ? 709 : x < -708 ? -708 : x;
    int64_t n = (int64_t)(x * M_LOG2E + 1024.5) - 1024;
    double r = x - (double)n * M_LN2;
    double series = 1;
    UNROLLED
    for (int term = 13; term >= 1; term--)
        series = 1 + series * (r * (1.0 / term));
    int64_t bits = (n + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return series * power;
}

#endif
