/* Nesterov momentum with bias correction, and a momentum that may warm up. */
#ifndef KERNELS_RULES_NESTEROV_H
#define KERNELS_RULES_NESTEROV_H

#include "kernels/rules/formula.h"

enum { NESTEROV_ONE_MINUS_MU, NESTEROV_M_RATE, NESTEROV_G_RATE };

KERNEL_INLINE vec nesterov_step(vec g, struct place at, const struct constants *c)
{
    vec m;
    UPDATE(m, slot(at, 0), toward(m, g, c->k[NESTEROV_ONE_MINUS_MU]));
    return c->k[NESTEROV_M_RATE] * m + c->k[NESTEROV_G_RATE] * g;
}

static inline double nesterov_momentum(const double *option, uint64_t step)
{
    double periods = (double)(step - 1) / option[OPTION_MOMENTUM_WARMUP_STEPS];
    return option[OPTION_MOMENTUM] * (1 - option[OPTION_MOMENTUM_WARMUP] *
                                              pow(option[OPTION_MOMENTUM_WARMUP_DECAY], periods));
}

/* It carries the product of every step's momentum. */
static inline void nesterov_prepare(const struct push_facts *push, struct coefficients *out)
{
    double lr = push->option[OPTION_LR];
    double mu = nesterov_momentum(push->option, push->step);
    double next_mu = nesterov_momentum(push->option, push->step + 1);
    double product = push->step == 1 ? mu : push->carried * mu;
    out->k[NESTEROV_ONE_MINUS_MU] = 1 - mu;
    out->k[NESTEROV_M_RATE] = lr * next_mu / (1 - next_mu * product);
    out->k[NESTEROV_G_RATE] = lr * (1 - mu) / (1 - product);
    out->carried = product;
}

static const struct option_default nesterov_options[] = {{OPTION_LR, 1},
                                                         {OPTION_MOMENTUM, 0.9},
                                                         {OPTION_MOMENTUM_WARMUP, 0},
                                                         {OPTION_MOMENTUM_WARMUP_DECAY, 0.96},
                                                         {OPTION_MOMENTUM_WARMUP_STEPS, 250},
                                                         {OPTION_NONE}};

static const struct rule nesterov_rule = {
    .name = "nesterov",
    .options = nesterov_options,
    .slots = only_slot_m,
    .prepare = nesterov_prepare,
};

#endif
