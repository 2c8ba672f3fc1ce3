/* Adam with Nesterov's look ahead, and a momentum that warms up. */
#ifndef KERNELS_RULES_NADAM_H
#define KERNELS_RULES_NADAM_H

#include "kernels/rules/adam.h"

/* Its other coefficients are adam's, with the rate of g as the rate. */
enum { NADAM_M_WEIGHT = ADAM_RATIO_CAP + 1 };

KERNEL_INLINE vec nadam_step(vec g, struct place at, const struct constants *c)
{
    vec v = adam_update_v(g, at, c);
    vec ahead = c->k[NADAM_M_WEIGHT] * adam_update_m(g, at, c) + g;
    return c->k[ADAM_RATE] * adam_ratio(ahead, vec_sqrt(v), c);
}

static inline double nadam_momentum(const double *option, uint64_t step)
{
    return option[OPTION_BETA1] * (1 - pow(0.96, (double)step * option[OPTION_MOMENTUM_DECAY]) / 2);
}

/* It carries the product of every step's momentum. */
static inline void nadam_prepare(const struct push_facts *push, struct coefficients *out)
{
    double mu = nadam_momentum(push->option, push->step);
    double next_mu = nadam_momentum(push->option, push->step + 1);
    double product = push->step == 1 ? mu : push->carried * mu;
    double of_g = (1 - mu) / (1 - product);
    double v_correction = adam_v_correction(push);
    adam_prepare(push, out);
    out->k[ADAM_RATE] = push->option[OPTION_LR] * v_correction * of_g;
    out->k[ADAM_EPS] = push->option[OPTION_EPS] * v_correction;
    out->k[NADAM_M_WEIGHT] = next_mu / (1 - next_mu * product) / of_g;
    out->k[ADAM_RATIO_CAP] = out->k[NADAM_M_WEIGHT] * out->k[ADAM_RATIO_CAP] +
                             RACE_SLACK / sqrt(out->k[ADAM_ONE_MINUS_BETA2]);
    out->carried = product;
}

static const struct option_default nadam_options[] = {{OPTION_LR, 0.002},
                                                      {OPTION_BETA1, 0.9},
                                                      {OPTION_BETA2, 0.999},
                                                      {OPTION_EPS, 1e-8},
                                                      {OPTION_MOMENTUM_DECAY, 0.004},
                                                      {OPTION_NONE}};

WHOLE_TABLE_AND_LAZY_RULES(nadam, .options = nadam_options, .slots = adam_slots,
                           .prepare = nadam_prepare, .m_divisor = "v");

#endif
