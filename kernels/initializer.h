/* Initial values, as a function of key, row and column: never of where a row is stored. */
#ifndef KERNELS_INITIALIZER_H
#define KERNELS_INITIALIZER_H

#include "kernels/kernels.h"

enum init_kind {
    INIT_CONSTANT,
    INIT_UNIFORM,
    INIT_NORMAL,
    INIT_TRUNCATED_NORMAL, /* drawn again until it is within two standard deviations */
    INIT_VALUES,           /* zeros, which the client then overwrites */
    INIT_KIND_COUNT
};

struct initializer {
    enum init_kind kind;
    double value;
    double low, high;
    double mean, stddev;
    uint64_t key;             /* of the random stream */
    enum half_format storage; /* if set, the values are rounded to it */
};

static inline bool initializer_is_random(const struct initializer *init)
{
    return init->kind != INIT_CONSTANT && init->kind != INIT_VALUES;
}

/* Writes rows [first_row, first_row + count) of a variable to `out`. */
void initialize_rows(const struct initializer *init, enum precision precision, size_t width,
                     uint64_t first_row, size_t count, void *out);

#endif
