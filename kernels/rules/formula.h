/*
 * The vocabulary of the formulas. Include a target's header first, for `vec`.
 *
 * A rule's name_step function updates its slots and returns the step to subtract from the weights.
 */
#ifndef KERNELS_RULES_FORMULA_H
#define KERNELS_RULES_FORMULA_H

#include <math.h>

#include "kernels/kernels.h"
#include "kernels/rules/portable.h"

/* struct coefficients, rounded to the variable's precision. */
struct constants {
    vec k[MAX_COEFFICIENTS];
    unsigned flags;
    vec row; /* what the rule's row hook gave */
};

KERNEL_INLINE struct constants constants_of(const struct coefficients *coefficients)
{
    struct constants c = {.flags = coefficients->flags};
    UNROLLED
    for (size_t i = 0; i < MAX_COEFFICIENTS; i++)
        c.k[i] = vec_splat((real)coefficients->k[i]);
    return c;
}

struct arrays {
    real *weights;
    real *slots[MAX_SLOTS];
};

/* Some neighbouring elements of a variable. */
struct place {
    const struct arrays *arrays;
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
    struct cell cell = {at.arrays->weights + at.offset, at.lanes};
    return cell;
}

KERNEL_INLINE struct cell slot(struct place at, size_t index)
{
    struct cell cell = {at.arrays->slots[index] + at.offset, at.lanes};
    return cell;
}

KERNEL_INLINE vec cell_load(struct cell cell)
{
    return vec_load(cell.address, cell.lanes);
}

KERNEL_INLINE void cell_store(struct cell cell, vec value)
{
    vec_store(cell.address, value, cell.lanes);
}

/* Reads a cell into `name`, and writes `expression` to both. An atomic target brings its own. */
#ifndef UPDATE
#define UPDATE(name, cell, expression) \
    ((name) = cell_load(cell), cell_store(cell, (name) = (expression)))
#define UPDATE_ONE(name, cell, expression) \
    ((name) = *(cell).address, *(cell).address = (name) = (expression))
#endif

/*
 * Every target sums a row's squares in one order. Element i goes to partial sum i mod SUM_LANES,
 * and those are folded by halves. With a penalty, that is done for each TILE elements in turn.
 */
enum { SUM_LANES = 32, TILE = 512 };

/* What a row hook is given, before the elements of each row. */
struct row_place {
    void *state; /* the job's row_state */
    uint64_t index;
    real mean_square; /* of the gradient, with NEEDS_MEAN_SQUARE */
    bool dry;         /* leave the state as it is */
};

typedef real row_fn(struct row_place row, const struct coefficients *c);
typedef vec step_fn(vec g, struct place at, const struct constants *c);
typedef void element_fn(vec input, struct place at, const struct constants *c);

/* A target may bring instructions that do just this, also for NaN and for zeros of either sign. */
#ifndef VEC_MAX
#define VEC_MAX(a, b) vec_select((a) > (b), a, b)
#define VEC_MIN(a, b) vec_select((a) < (b), a, b)
#endif

KERNEL_INLINE vec vec_max(vec a, vec b)
{
    return VEC_MAX(a, b);
}

KERNEL_INLINE vec vec_min(vec a, vec b)
{
    return VEC_MIN(a, b);
}

KERNEL_INLINE vec vec_clamp(vec a, vec most)
{
    return vec_max(vec_min(a, most), -most);
}

/*
 * A slot that can outgrow its type stops at the largest number, since infinity would stay in it for
 * good. A valid gradient's square is finite, so moving averages of either need no such stop.
 */
KERNEL_INLINE vec capped(vec never_negative)
{
    return vec_min(never_negative, vec_splat(REAL_MAX));
}

KERNEL_INLINE vec capped_both_ways(vec sum)
{
    return vec_clamp(sum, vec_splat(REAL_MAX));
}

KERNEL_INLINE real capped_one(real never_negative)
{
    return never_negative < REAL_MAX ? never_negative : REAL_MAX;
}

KERNEL_INLINE real add_to_one(real *sum, real term)
{
    struct cell cell = {sum, 1};
    real value;
    UPDATE_ONE(value, cell, capped_one(value + term));
    return value;
}

KERNEL_INLINE vec vec_abs(vec a)
{
    return vec_max(a, -a);
}

KERNEL_INLINE vec vec_sign(vec a)
{
    vec zero = vec_splat(0);
    return vec_select(a > zero, vec_splat(1), vec_select(a < zero, vec_splat(-1), zero));
}

/* For a base and an exponent that are not negative. Lane by lane, so it is slow. */
KERNEL_FUNCTION vec vec_power(vec base, vec exponent)
{
    real bases[LANES];
    real exponents[LANES];
    vec_store(bases, base, LANES);
    vec_store(exponents, exponent, LANES);
    for (size_t i = 0; i < LANES; i++) {
        double power =
            bases[i] > 0 ? portable_exp(exponents[i] * portable_log(bases[i])) : exponents[i] == 0;
        bases[i] = power < REAL_MAX ? (real)power : REAL_MAX;
    }
    return vec_load(bases, LANES);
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

KERNEL_INLINE real toward_one(real average, real sample, real rate)
{
    average = flushed(average);
    return flushed(average - flushed(rate * flushed(average - sample)));
}

static inline size_t only_slot_m(const double *option, struct slot_spec *slots)
{
    (void)option;
    slots[0] = (struct slot_spec){"m", 0};
    return 1;
}

/*
 * Racing pushes can see slots from different moments. Formulas bound what follows from that at
 * this multiple of what the locked rule could do, which leaves a lone worker's steps untouched.
 */
#define RACE_SLACK 2.0

/* A rule that updates every row at each push, and lazy_NAME, which updates only the pushed rows. */
#define WHOLE_TABLE_AND_LAZY_RULES(rule_name, ...)             \
    static const struct rule rule_name##_rule = {              \
        .name = #rule_name, __VA_ARGS__, .whole_table = true}; \
    static const struct rule lazy_##rule_name##_rule = {.name = "lazy_" #rule_name, __VA_ARGS__}

#endif
