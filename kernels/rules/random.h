/* Random numbers that are a function of their coordinates alone. */
#ifndef KERNELS_RULES_RANDOM_H
#define KERNELS_RULES_RANDOM_H

#define R123_USE_SSE 0 /* Philox does not use it, and it is not for nvcc */
#include <Random123/philox.h>

#include "kernels/rules/portable.h"

/* `index` counts groups of columns, and `draw` tells the uses of one place apart. */
KERNEL_FUNCTION philox4x32_ctr_t random_block(uint64_t key, uint64_t row, uint32_t index,
                                              uint32_t draw)
{
    philox4x32_ctr_t counter = {{(uint32_t)row, (uint32_t)(row >> 32), index, draw}};
    philox4x32_key_t words = {{(uint32_t)key, (uint32_t)(key >> 32)}};
    return philox4x32(counter, words);
}

/* For columns 2 * index and the next. Both in [0, 1). */
KERNEL_FUNCTION struct pair uniform_pair(uint64_t key, uint64_t row, uint32_t index, uint32_t draw)
{
    philox4x32_ctr_t bits = random_block(key, row, index, draw);
    struct pair pair;
    /* The top 53 bits of two words. The sum is exact, and vector units convert 32 bits at a time.
     */
    UNROLLED
    for (size_t i = 0; i < 2; i++)
        pair.value[i] = (int32_t)(bits.v[2 * i] >> 1) * 0x1p-31 +
                        (int32_t)((bits.v[2 * i] & 1) << 21 | bits.v[2 * i + 1] >> 11) * 0x1p-53;
    return pair;
}

/* Two independent standard normal numbers, by the Box-Muller transform. */
KERNEL_FUNCTION struct pair normal_pair(uint64_t key, uint64_t row, uint32_t index, uint32_t draw)
{
    struct pair uniform = uniform_pair(key, row, index, draw);
    double radius = sqrt(-2 * portable_log(1 - uniform.value[0]));
    struct pair pair = portable_circle(uniform.value[1]);
    pair.value[0] *= radius;
    pair.value[1] *= radius;
    return pair;
}

/* The initializers count their draws up from 0. */
#define DRAW_NOISE UINT32_MAX
#define DRAW_ROUNDING (UINT32_MAX - 1)

struct element_id {
    uint64_t row;
    size_t column;
};

KERNEL_FUNCTION struct element_id next_element(struct element_id at, size_t width)
{
    struct element_id next = {at.row, at.column + 1};
    struct element_id wrapped = {at.row + 1, 0};
    return next.column < width ? next : wrapped;
}

/* These two give a number to each of `count` elements, which may run on into later rows. */
KERNEL_FUNCTION void random_normals(uint64_t key, struct element_id at, size_t width, size_t count,
                                    double *out)
{
    struct pair pair;
    for (size_t i = 0; i < count; i++, at = next_element(at, width)) {
        if (i == 0 || at.column % 2 == 0)
            pair = normal_pair(key, at.row, (uint32_t)(at.column / 2), DRAW_NOISE);
        out[i] = pair_member(pair, at.column);
    }
}

KERNEL_FUNCTION void random_words(uint64_t key, struct element_id at, size_t width, size_t count,
                                  uint16_t *out)
{
    philox4x32_ctr_t bits;
    for (size_t i = 0; i < count; i++, at = next_element(at, width)) {
        if (i == 0 || at.column % 8 == 0)
            bits = random_block(key, at.row, (uint32_t)(at.column / 8), DRAW_ROUNDING);
        uint64_t four = at.column % 8 < 4 ? (uint64_t)bits.v[1] << 32 | bits.v[0]
                                          : (uint64_t)bits.v[3] << 32 | bits.v[2];
        out[i] = (uint16_t)(four >> at.column % 4 * 16);
    }
}

#endif
