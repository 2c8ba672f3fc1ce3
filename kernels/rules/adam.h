/* Adam, and the parts that its relatives share. */
#ifndef KERNELS_RULES_ADAM_H
#define KERNELS_RULES_ADAM_H

#include "kernels/rules/formula.h"

enum { ADAM_M, ADAM_V };
enum { ADAM_RATE, ADAM_ONE_MINUS_BETA1, ADAM_ONE_MINUS_BETA2, ADAM_EPS, ADAM_RATIO_CAP };
enum { ADAM_CAPPED = 1, ADAM_M_ALONE = 2 /* radam's first steps do not divide by v */ };

KERNEL_INLINE vec adam_update_v(vec g, struct place at, const struct constants *c)
{
    vec v;
    UPDATE(v, slot(at, ADAM_V), toward(v, g * g, c->k[ADAM_ONE_MINUS_BETA2]));
    return v;
}

KERNEL_INLINE vec adam_update_m(vec g, struct place at, const struct constants *c)
{
    vec m;
    UPDATE(m, slot(at, ADAM_M), toward(m, g, c->k[ADAM_ONE_MINUS_BETA1]));
    return m;
}

KERNEL_INLINE vec adam_capped(vec ratio, const struct constants *c)
{
    return c->flags & ADAM_CAPPED ? vec_clamp(ratio, c->k[ADAM_RATIO_CAP]) : ratio;
}

KERNEL_INLINE vec adam_ratio(vec m, vec scale, const struct constants *c)
{
    return adam_capped(divide_or_zero(m, scale + c->k[ADAM_EPS]), c);
}

KERNEL_INLINE vec adam_step(vec g, struct place at, const struct constants *c)
{
    vec v = adam_update_v(g, at, c);
    vec m = adam_update_m(g, at, c);
    return c->k[ADAM_RATE] * (c->flags & ADAM_M_ALONE ? m : adam_ratio(m, vec_sqrt(v), c));
}

/* Of (over / under)^i, for i from 0 to t - 1. */
static inline double sum_of_powers(double over, double under, double t)
{
    double growth = over == 0 ? 0 : over / under;
    double sum = growth == 1 ? t : (1 - pow(growth, t)) / (1 - growth);
    return isnan(sum) ? INFINITY : sum;
}

/*
 * The most that |m| / sqrt(v) can be after t locked steps, by Cauchy-Schwarz. In a race m can hold
 * another push's large gradient before v does, and no order of accesses rules that out.
 */
static inline double adam_largest_ratio(double beta1, double beta2, double t)
{
    return (1 - beta1) * sqrt(sum_of_powers(beta1 * beta1, beta2, t) / (1 - beta2));
}

static inline double adam_v_correction(const struct push_facts *push)
{
    return sqrt(1 - pow(push->option[OPTION_BETA2], (double)push->step));
}

static inline void adam_prepare(const struct push_facts *push, struct coefficients *out)
{
    double beta1 = push->option[OPTION_BETA1];
    double beta2 = push->option[OPTION_BETA2];
    double t = (double)push->step;
    double v_correction = adam_v_correction(push);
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

WHOLE_TABLE_AND_LAZY_RULES(adam, .options = adam_options, .slots = adam_slots,
                           .prepare = adam_prepare, .m_divisor = "v");

#endif
