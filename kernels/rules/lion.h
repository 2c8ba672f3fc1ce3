/* Steps of one size, in the direction of a blend of the gradient and its average. */
#ifndef KERNELS_RULES_LION_H
#define KERNELS_RULES_LION_H

#include "kernels/rules/formula.h"

enum { LION_LR, LION_BETA1, LION_ONE_MINUS_BETA1, LION_BETA2, LION_ONE_MINUS_BETA2 };

/* With `toward`, an idle row's m would stop just above 0, and its sign move the row for ever. */
KERNEL_INLINE vec lion_step(vec g, struct place at, const struct constants *c)
{
    vec m;
    vec old;
    UPDATE(m, slot(at, 0), (old = m, c->k[LION_BETA2] * m + c->k[LION_ONE_MINUS_BETA2] * g));
    return c->k[LION_LR] * vec_sign(c->k[LION_BETA1] * old + c->k[LION_ONE_MINUS_BETA1] * g);
}

static inline void lion_prepare(const struct push_facts *push, struct coefficients *out)
{
    out->k[LION_LR] = push->option[OPTION_LR];
    out->k[LION_BETA1] = push->option[OPTION_BETA1];
    out->k[LION_ONE_MINUS_BETA1] = 1 - push->option[OPTION_BETA1];
    out->k[LION_BETA2] = push->option[OPTION_BETA2];
    out->k[LION_ONE_MINUS_BETA2] = 1 - push->option[OPTION_BETA2];
}

static const struct option_default lion_options[] = {
    {OPTION_LR, 0.001}, {OPTION_BETA1, 0.9}, {OPTION_BETA2, 0.99}, {OPTION_NONE}};

WHOLE_TABLE_AND_LAZY_RULES(lion, .options = lion_options, .slots = only_slot_m,
                           .prepare = lion_prepare);

#endif
