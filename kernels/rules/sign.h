/*
 * add_sign and power_sign. Each scales the gradient by one of three numbers, according to whether
 * its sign agrees with its average's, so they differ only in their coefficients.
 */
#ifndef KERNELS_RULES_SIGN_H
#define KERNELS_RULES_SIGN_H

#include "kernels/rules/formula.h"

enum { SIGN_BETA, SIGN_ONE_MINUS_BETA, SIGN_AGREES, SIGN_NEITHER, SIGN_DISAGREES };

/* m decays at every push, in every row. Gives the decay of the pushes that left this row out. */
KERNEL_INLINE real sign_row(struct row_place row, const struct coefficients *c)
{
    uint64_t *age = (uint64_t *)row.state + row.index;
    uint64_t last = *age;
    if (last >= c->step) /* a later push got here first */
        return 1;
    if (!row.dry)
        *age = c->step;
    return (real)whole_power(c->k[SIGN_BETA], c->step - 1 - last);
}

KERNEL_INLINE vec sign_step(vec g, struct place at, const struct constants *c)
{
    vec zero = vec_splat(0);
    vec m;
    UPDATE(m, slot(at, 0), toward(c->row * m, g, c->k[SIGN_ONE_MINUS_BETA]));
    vec agreement = vec_select(g < zero, -m, m); /* where g is 0, so is the step */
    vec rate = vec_select(agreement < zero, c->k[SIGN_DISAGREES], c->k[SIGN_NEITHER]);
    return vec_select(agreement > zero, c->k[SIGN_AGREES], rate) * g;
}

static inline double sign_decay(const struct push_facts *push)
{
    double steps = push->option[OPTION_SIGN_DECAY_STEPS];
    double periods = push->option[OPTION_SIGN_DECAY_PERIODS];
    double k = fmin((double)(push->step - 1), steps);
    switch ((enum sign_decay)push->option[OPTION_SIGN_DECAY]) {
    case SIGN_DECAY_LINEAR:
        return (steps - k) / steps;
    case SIGN_DECAY_COSINE:
        return (1 + cos(2 * M_PI * (isnan(periods) ? 0.5 : periods) * k / steps)) / 2;
    case SIGN_DECAY_RESTART:
        return k == steps
                   ? 0
                   : (1 + cos(M_PI * fmod((isnan(periods) ? 1 : periods) * k, steps) / steps)) / 2;
    default:
        return 1;
    }
}

static inline void sign_prepare(const struct push_facts *push, double agrees, double neither,
                                double disagrees, struct coefficients *out)
{
    out->k[SIGN_BETA] = push->option[OPTION_BETA];
    out->k[SIGN_ONE_MINUS_BETA] = 1 - push->option[OPTION_BETA];
    out->k[SIGN_AGREES] = push->option[OPTION_LR] * agrees;
    out->k[SIGN_NEITHER] = push->option[OPTION_LR] * neither;
    out->k[SIGN_DISAGREES] = push->option[OPTION_LR] * disagrees;
    out->step = push->step;
}

static inline void add_sign_prepare(const struct push_facts *push, struct coefficients *out)
{
    double alpha = push->option[OPTION_ALPHA];
    double decay = sign_decay(push);
    sign_prepare(push, alpha + decay, alpha, alpha - decay, out);
}

static inline void power_sign_prepare(const struct push_facts *push, struct coefficients *out)
{
    double power = pow(push->option[OPTION_BASE], sign_decay(push));
    sign_prepare(push, power, 1, 1 / power, out);
}

static inline const char *sign_check_options(const double *option)
{
    bool decays = option[OPTION_SIGN_DECAY] != SIGN_DECAY_NONE;
    return decays && isnan(option[OPTION_SIGN_DECAY_STEPS]) ? "sign_decay needs sign_decay_steps"
                                                            : NULL;
}

#define SIGN_RULE(rule_name, own_option, own_default)            \
    static const struct option_default rule_name##_options[] = { \
        {OPTION_LR, 0.1},                                        \
        {OPTION_BETA, 0.9},                                      \
        {own_option, own_default},                               \
        {OPTION_SIGN_DECAY, SIGN_DECAY_NONE},                    \
        {OPTION_SIGN_DECAY_STEPS, UNSET},                        \
        {OPTION_SIGN_DECAY_PERIODS, UNSET},                      \
        {OPTION_NONE}};                                          \
    static const struct rule rule_name##_rule = {                \
        .name = #rule_name,                                      \
        .options = rule_name##_options,                          \
        .slots = only_slot_m,                                    \
        .prepare = rule_name##_prepare,                          \
        .row_state = ROW_STATE_AGE,                              \
        .needs_plain_stores = true,                              \
        .check_options = sign_check_options,                     \
    }

SIGN_RULE(add_sign, OPTION_ALPHA, 1);
SIGN_RULE(power_sign, OPTION_BASE, M_E);

#endif
