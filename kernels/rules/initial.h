/* The initializers' formulas. */
#ifndef KERNELS_RULES_INITIAL_H
#define KERNELS_RULES_INITIAL_H

#include "kernels/initializer.h"
#include "kernels/rules/random.h"

KERNEL_FUNCTION struct pair truncated_pair(uint64_t key, uint64_t row, uint32_t index)
{
    struct pair pair = {{INFINITY, INFINITY}};
    for (uint32_t draw = 0; fabs(pair.value[0]) > 2 || fabs(pair.value[1]) > 2; draw++) {
        struct pair next = normal_pair(key, row, index, draw);
        for (size_t i = 0; i < 2; i++)
            pair.value[i] = fabs(pair.value[i]) > 2 ? next.value[i] : pair.value[i];
    }
    return pair;
}

KERNEL_FUNCTION struct pair scaled(struct pair pair, double offset, double scale)
{
    struct pair result = {{offset + scale * pair.value[0], offset + scale * pair.value[1]}};
    return result;
}

/* For columns 2 * index and the next. */
KERNEL_FUNCTION struct pair initial_pair(const struct initializer *init, uint64_t row,
                                         uint32_t index)
{
    if (init->kind == INIT_UNIFORM)
        return scaled(uniform_pair(init->key, row, index, 0), init->low, init->high - init->low);
    if (init->kind == INIT_NORMAL)
        return scaled(normal_pair(init->key, row, index, 0), init->mean, init->stddev);
    if (init->kind == INIT_TRUNCATED_NORMAL)
        return scaled(truncated_pair(init->key, row, index), init->mean, init->stddev);
    double value = init->kind == INIT_CONSTANT ? init->value : 0;
    struct pair constant = {{value, value}};
    return constant;
}

#endif
