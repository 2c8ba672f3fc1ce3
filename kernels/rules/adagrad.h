#ifndef KERNELS_RULES_ADAGRAD_H
#define KERNELS_RULES_ADAGRAD_H

#include "kernels/rules/formula.h"

enum { ADAGRAD_A };
enum { ADAGRAD_LR, ADAGRAD_EPS };

KERNEL_INLINE vec adagrad_step(vec g, struct place at, const struct constants *c)
{
    vec a;
    UPDATE(a, slot(at, ADAGRAD_A), capped(a + g * g));
    return divide_or_zero(c->k[ADAGRAD_LR] * g, vec_sqrt(a) + c->k[ADAGRAD_EPS]);
}

static inline void adagrad_prepare(const struct push_facts *push, struct coefficients *out)
{
    out->k[ADAGRAD_LR] = push->option[OPTION_LR];
    out->k[ADAGRAD_EPS] = push->option[OPTION_EPS];
}

static inline size_t adagrad_slots(const double *option, struct slot_spec *slots)
{
    slots[ADAGRAD_A] = (struct slot_spec){"a", option[OPTION_INITIAL_ACCUMULATOR]};
    return 1;
}

static const struct option_default adagrad_options[] = {
    {OPTION_LR, 0.01}, {OPTION_INITIAL_ACCUMULATOR, 0.1}, {OPTION_EPS, 0}, {OPTION_NONE}};

static const struct rule adagrad_rule = {
    .name = "adagrad",
    .options = adagrad_options,
    .slots = adagrad_slots,
    .prepare = adagrad_prepare,
};

#endif
