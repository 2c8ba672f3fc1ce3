/* SGD at the rate that makes its iterates approximate the posterior, from the gradient's variance.
 */
#ifndef KERNELS_RULES_VARIATIONAL_SGD_H
#define KERNELS_RULES_VARIATIONAL_SGD_H

#include "kernels/rules/formula.h"

enum { VARIATIONAL_A, VARIATIONAL_V };
enum { VARIATIONAL_RHO, VARIATIONAL_ONE_MINUS_RHO, VARIATIONAL_TWO_OVER_N, VARIATIONAL_CAP };
enum {
    VARIATIONAL_FIRST = 1,
    VARIATIONAL_SURVEY = 2,  /* the step is sqrt(q), so that its mean square is the mean of q */
    VARIATIONAL_ONE_RATE = 4 /* the cap is that rate */
};

KERNEL_INLINE vec variational_sgd_step(vec g, struct place at, const struct constants *c)
{
    vec rho = c->k[VARIATIONAL_RHO];
    vec v = cell_load(slot(at, VARIATIONAL_V));
    if (c->flags & VARIATIONAL_FIRST) {
        cell_store(slot(at, VARIATIONAL_A), g);
    } else {
        vec a = cell_load(slot(at, VARIATIONAL_A));
        vec move = c->k[VARIATIONAL_ONE_MINUS_RHO] * (g - a);
        v = capped(rho * v + rho * move * (g - a));
        cell_store(slot(at, VARIATIONAL_A), a + move);
        cell_store(slot(at, VARIATIONAL_V), v);
    }
    if (c->flags & VARIATIONAL_ONE_RATE)
        return c->k[VARIATIONAL_CAP] * g;
    vec q = vec_min(vec_max(v, vec_splat((real)1e-12)), vec_splat((real)1e12));
    if (c->flags & VARIATIONAL_SURVEY)
        return vec_sqrt(q);
    return vec_min(c->k[VARIATIONAL_TWO_OVER_N] / q, c->k[VARIATIONAL_CAP]) * g;
}

static inline void variational_sgd_prepare(const struct push_facts *push, struct coefficients *out)
{
    bool burning_in = (double)(push->step - 1) < push->option[OPTION_BURNIN];
    out->k[VARIATIONAL_RHO] = push->option[OPTION_RHO];
    out->k[VARIATIONAL_ONE_MINUS_RHO] = 1 - push->option[OPTION_RHO];
    out->k[VARIATIONAL_TWO_OVER_N] = 2 / push->option[OPTION_EXAMPLES];
    out->k[VARIATIONAL_CAP] = push->option[burning_in ? OPTION_BURNIN_MAX_LR : OPTION_MAX_LR];
    out->flags = (push->step == 1 ? VARIATIONAL_FIRST : 0) |
                 (push->option[OPTION_SINGLE_RATE] != 0 ? VARIATIONAL_SURVEY : 0);
}

static inline void variational_sgd_after_dry_run(double mean_q, struct coefficients *c)
{
    c->k[VARIATIONAL_CAP] = fmin(c->k[VARIATIONAL_TWO_OVER_N] / mean_q, c->k[VARIATIONAL_CAP]);
    c->flags |= VARIATIONAL_ONE_RATE;
}

static inline size_t variational_sgd_slots(const double *option, struct slot_spec *slots)
{
    (void)option;
    slots[VARIATIONAL_A] = (struct slot_spec){"a", 0};
    slots[VARIATIONAL_V] = (struct slot_spec){"v", 0};
    return 2;
}

static inline const char *variational_sgd_check_options(const double *option)
{
    if (isnan(option[OPTION_EXAMPLES]))
        return "variational_sgd needs examples, the size of the training set";
    if (option[OPTION_WEIGHT_DECAY] != 0)
        return "variational_sgd has no lr, so it takes no weight_decay";
    if (option[OPTION_SCHEDULE] != SCHEDULE_CONSTANT || option[OPTION_WARMUP_STEPS] != 0)
        return "variational_sgd has no lr, so it takes no schedule or warmup_steps";
    return NULL;
}

static const struct option_default variational_sgd_options[] = {
    {OPTION_EXAMPLES, UNSET},     {OPTION_MAX_LR, 1},      {OPTION_RHO, 0.95}, {OPTION_BURNIN, 25},
    {OPTION_BURNIN_MAX_LR, 1e-6}, {OPTION_SINGLE_RATE, 0}, {OPTION_NONE}};

static const struct rule variational_sgd_rule = {
    .name = "variational_sgd",
    .options = variational_sgd_options,
    .slots = variational_sgd_slots,
    .prepare = variational_sgd_prepare,
    .needs_plain_stores = true,
    .check_options = variational_sgd_check_options,
    .after_dry_run = variational_sgd_after_dry_run,
};

#endif
