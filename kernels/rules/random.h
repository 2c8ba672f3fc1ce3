/*
 * Random numbers that are a function of their coordinates alone. The logarithm, sine and cosine
 * are written out in + - * / because libm's differ in the last bit from one platform to the next.
 */
#ifndef KERNELS_RULES_RANDOM_H
#define KERNELS_RULES_RANDOM_H

#include <Random123/philox.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

/* Numbers come in twos, for columns 2i and 2i + 1. */
struct pair {
    double value[2];
};

/* Both in [0, 1). `draw` tells repeated draws for one place apart. */
static inline struct pair uniform_pair(uint64_t key, uint64_t row, uint32_t index, uint32_t draw)
{
    philox4x32_ctr_t counter = {{(uint32_t)row, (uint32_t)(row >> 32), index, draw}};
    philox4x32_key_t words = {{(uint32_t)key, (uint32_t)(key >> 32)}};
    philox4x32_ctr_t bits = philox4x32(counter, words);
    struct pair pair;
    for (size_t i = 0; i < 2; i++) {
        uint64_t joined = (uint64_t)bits.v[2 * i] << 32 | bits.v[2 * i + 1];
        pair.value[i] = (double)(int64_t)(joined >> 11) * 0x1p-53;
    }
    return pair;
}

/* For a positive normal x: e ln 2 + 2 atanh((f - 1) / (f + 1)), with x = f 2^e and f near 1. */
static inline double portable_log(double x)
{
    const int64_t sqrt_half_bits = 0x3fe6a09e667f3bcd;
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    int64_t exponent = (bits - sqrt_half_bits) >> 52;
    bits -= exponent * ((int64_t)1 << 52);
    memcpy(&x, &bits, sizeof x);

    double s = (x - 1) / (x + 1);
    double series = 0;
#pragma GCC unroll 10
    for (int n = 19; n >= 1; n -= 2)
        series = series * (s * s) + 1.0 / n;
    return (double)exponent * M_LN2 + 2 * s * series;
}

/* The cosine and sine of `turns` whole circles, for turns in [0, 1). */
static inline struct pair portable_circle(double turns)
{
    int quarter = (int)(turns * 4 + 0.5);
    double angle = (turns * 4 - quarter) * M_PI_2;
    double cosine = 1;
    double sine = 1;
#pragma GCC unroll 8
    for (int n = 16; n >= 2; n -= 2) {
        cosine = 1 - cosine * (angle * angle * (1.0 / (n * (n - 1))));
        sine = 1 - sine * (angle * angle * (1.0 / (n * (n + 1))));
    }
    sine *= angle;
    double around[4] = {cosine, -sine, -cosine, sine};
    struct pair pair = {{around[quarter & 3], around[(quarter + 3) & 3]}};
    return pair;
}

/* Two independent standard normal numbers, by the Box-Muller transform. */
static inline struct pair normal_pair(uint64_t key, uint64_t row, uint32_t index, uint32_t draw)
{
    struct pair uniform = uniform_pair(key, row, index, draw);
    double radius = sqrt(-2 * portable_log(1 - uniform.value[0]));
    struct pair pair = portable_circle(uniform.value[1]);
    pair.value[0] *= radius;
    pair.value[1] *= radius;
    return pair;
}

#endif
