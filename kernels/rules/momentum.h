#ifndef KERNELS_RULES_MOMENTUM_H
#define KERNELS_RULES_MOMENTUM_H

#include "kernels/rules/formula.h"

enum { MOMENTUM_A };
enum { MOMENTUM_LR, MOMENTUM_MU };
enum { MOMENTUM_NESTEROV = 1 };

KERNEL_INLINE vec momentum_step(vec g, struct place at, const struct constants *c)
{
    vec mu = c->k[MOMENTUM_MU];
    vec a;
    UPDATE(a, slot(at, MOMENTUM_A), mu * a + g);
    return c->k[MOMENTUM_LR] * (c->flags & MOMENTUM_NESTEROV ? g + mu * a : a);
}

static inline void momentum_prepare(const struct push_facts *push, struct coefficients *out)
{
    out->k[MOMENTUM_LR] = push->option[OPTION_LR];
    out->k[MOMENTUM_MU] = push->option[OPTION_MOMENTUM];
    out->flags = push->option[OPTION_NESTEROV] != 0 ? MOMENTUM_NESTEROV : 0;
}

static inline size_t momentum_slots(const double *option, struct slot_spec *slots)
{
    (void)option;
    slots[MOMENTUM_A] = (struct slot_spec){"a", 0};
    return 1;
}

static const struct option_default momentum_options[] = {
    {OPTION_LR, 0.01}, {OPTION_MOMENTUM, 0.9}, {OPTION_NESTEROV, 0}, {OPTION_NONE}};

static const struct rule momentum_rule = {
    .name = "momentum",
    .options = momentum_options,
    .slots = momentum_slots,
    .prepare = momentum_prepare,
};

#endif
