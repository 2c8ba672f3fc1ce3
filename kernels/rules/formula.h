/*
 * The vocabulary of the formulas. Include a target's header first, for `vec`.
 *
 * A rule's name_step function updates its slots and returns the step to subtract from the weights.
 */
#ifndef KERNELS_RULES_FORMULA_H
#define KERNELS_RULES_FORMULA_H

#include <math.h>

#include "kernels/kernels.h"

/* struct coefficients, rounded to the variable's precision. */
struct constants {
    vec k[MAX_COEFFICIENTS];
    unsigned flags;
};

/* Some neighbouring elements of a variable. */
struct place {
    const struct job *job;
    size_t offset;
    size_t lanes;
};

/* Those elements in one array: the weights or a slot. */
struct cell {
    real *address;
    size_t lanes;
};

KERNEL_INLINE struct cell weight(struct place at)
{
    struct cell cell = {(real *)at.job->weights + at.offset, at.lanes};
    return cell;
}

KERNEL_INLINE struct cell slot(struct place at, size_t index)
{
    struct cell cell = {(real *)at.job->slots[index] + at.offset, at.lanes};
    return cell;
}

KERNEL_INLINE vec cell_load(struct cell cell)
{
    return vec_load(cell.address, cell.lanes);
}

/* Reads a cell into `name`, and writes `expression` to both. An atomic target brings its own. */
#ifndef UPDATE
#define UPDATE(name, cell, expression)                 \
    do {                                               \
        (name) = cell_load(cell);                      \
        (name) = (expression);                         \
        vec_store((cell).address, name, (cell).lanes); \
    } while (0)
#endif

KERNEL_INLINE vec vec_max(vec a, vec b)
{
    return vec_select(a > b, a, b);
}

KERNEL_INLINE vec vec_min(vec a, vec b)
{
    return vec_select(a < b, a, b);
}

KERNEL_INLINE vec divide_or_zero(vec numerator, vec denominator)
{
    vec zero = vec_splat(0);
    return vec_select(denominator == zero, zero, numerator / denominator);
}

/* A moving average, as a subtraction: the form in which a racing update still counts. */
KERNEL_INLINE vec toward(vec average, vec sample, vec rate)
{
    return average - rate * (average - sample);
}

/*
 * Racing pushes can see slots from different moments. Formulas bound what follows from that at
 * this multiple of what the locked rule could do, which leaves a lone worker's steps untouched.
 */
#define RACE_SLACK 2.0

#endif
