/* adam and lazy_adam: one formula, run on every row or on the pushed rows only. */
#ifndef KERNELS_RULES_ADAM_H
#define KERNELS_RULES_ADAM_H

#include "kernels/rules/formula.h"

enum { ADAM_M, ADAM_V };
enum { ADAM_RATE, ADAM_ONE_MINUS_BETA1, ADAM_ONE_MINUS_BETA2, ADAM_EPS, ADAM_RATIO_CAP };
enum { ADAM_CAPPED = 1 };

KERNEL_INLINE vec adam_update_v(vec g, struct place at, const struct constants *c)
{
    vec v;
    UPDATE(v, slot(at, ADAM_V), toward(v, g * g, c->k[ADAM_ONE_MINUS_BETA2]));
    return v;
}

/* Updates m, and gives the step with `v` as the second moment. */
KERNEL_INLINE vec adam_step_over(vec v, vec g, struct place at, const struct constants *c)
{
    vec m;
    UPDATE(m, slot(at, ADAM_M), toward(m, g, c->k[ADAM_ONE_MINUS_BETA1]));
    vec ratio = divide_or_zero(m, vec_sqrt(v) + c->k[ADAM_EPS]);
    if (c->flags & ADAM_CAPPED)
        ratio = vec_clamp(ratio, c->k[ADAM_RATIO_CAP]);
    return c->k[ADAM_RATE] * ratio;
}

KERNEL_INLINE vec adam_step(vec g, struct place at, const struct constants *c)
{
    return adam_step_over(adam_update_v(g, at, c), g, at, c);
}

/*
 * The most that |m| / sqrt(v) can be after t locked steps, by Cauchy-Schwarz. In a race m can hold
 * another push's large gradient before v does, and no order of accesses rules that out.
 */
static inline double adam_largest_ratio(double beta1, double beta2, double t)
{
    double growth = beta1 == 0 ? 0 : beta1 * beta1 / beta2;
    double sum = growth == 1 ? t : (1 - pow(growth, t)) / (1 - growth);
    return isnan(sum) ? INFINITY : (1 - beta1) * sqrt(sum / (1 - beta2));
}

static inline void adam_prepare(const struct push_facts *push, struct coefficients *out)
{
    double beta1 = push->option[OPTION_BETA1];
    double beta2 = push->option[OPTION_BETA2];
    double t = (double)push->step;
    double v_correction = sqrt(1 - pow(beta2, t));
    bool pytorch = push->option[OPTION_CONVENTION] == CONVENTION_PYTORCH;
    out->k[ADAM_RATE] = push->option[OPTION_LR] * v_correction / (1 - pow(beta1, t));
    out->k[ADAM_ONE_MINUS_BETA1] = 1 - beta1;
    out->k[ADAM_ONE_MINUS_BETA2] = 1 - beta2;
    out->k[ADAM_EPS] = push->option[OPTION_EPS] * (pytorch ? v_correction : 1);
    if (push->racing) {
        out->k[ADAM_RATIO_CAP] = RACE_SLACK * adam_largest_ratio(beta1, beta2, t);
        out->flags = ADAM_CAPPED;
    }
}

static inline size_t adam_slots(const double *option, struct slot_spec *slots)
{
    (void)option;
    slots[ADAM_M] = (struct slot_spec){"m", 0};
    slots[ADAM_V] = (struct slot_spec){"v", 0};
    return 2;
}

static const struct option_default adam_options[] = {{OPTION_LR, 0.001},
                                                     {OPTION_BETA1, 0.9},
                                                     {OPTION_BETA2, 0.999},
                                                     {OPTION_EPS, 1e-8},
                                                     {OPTION_NONE}};

static const struct rule adam_rule = {
    .name = "adam",
    .options = adam_options,
    .slots = adam_slots,
    .prepare = adam_prepare,
    .whole_table = true,
};

static const struct rule lazy_adam_rule = {
    .name = "lazy_adam",
    .options = adam_options,
    .slots = adam_slots,
    .prepare = adam_prepare,
};

#endif
