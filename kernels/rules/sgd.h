#ifndef KERNELS_RULES_SGD_H
#define KERNELS_RULES_SGD_H

#include "kernels/rules/formula.h"

enum { SGD_LR };

KERNEL_INLINE vec sgd_step(vec g, struct place at, const struct constants *c)
{
    (void)at;
    return c->k[SGD_LR] * g;
}

static inline void sgd_prepare(const struct push_facts *push, struct coefficients *out)
{
    out->k[SGD_LR] = push->option[OPTION_LR];
}

static const struct option_default sgd_options[] = {{OPTION_LR, 0.01}, {OPTION_NONE}};

static const struct rule sgd_rule = {.name = "sgd", .options = sgd_options, .prepare = sgd_prepare};

#endif
