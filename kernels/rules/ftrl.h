#ifndef KERNELS_RULES_FTRL_H
#define KERNELS_RULES_FTRL_H

#include "kernels/rules/formula.h"

enum { FTRL_N, FTRL_Z };
enum { FTRL_OVER_LR, FTRL_POWER, FTRL_L1, FTRL_TWO_L2, FTRL_TWO_SHRINKAGE };
enum { FTRL_SQUARE_ROOT = 1 };

KERNEL_INLINE vec ftrl_power(vec n, const struct constants *c)
{
    return c->flags & FTRL_SQUARE_ROOT ? vec_sqrt(n) : vec_power(n, c->k[FTRL_POWER]);
}

KERNEL_INLINE vec ftrl_step(vec g, struct place at, const struct constants *c)
{
    vec zero = vec_splat(0);
    vec x = cell_load(weight(at));
    vec before = cell_load(slot(at, FTRL_N));
    vec n = capped(before + g * g);
    cell_store(slot(at, FTRL_N), n);
    vec power = ftrl_power(n, c);
    vec change =
        g + c->k[FTRL_TWO_SHRINKAGE] * x - x * (power - ftrl_power(before, c)) * c->k[FTRL_OVER_LR];
    vec z;
    UPDATE(z, slot(at, FTRL_Z), capped_both_ways(z + change));
    vec denominator = power * c->k[FTRL_OVER_LR] + c->k[FTRL_TWO_L2];
    vec solved =
        vec_select(denominator == zero, x, (c->k[FTRL_L1] * vec_sign(z) - z) / denominator);
    return vec_select(vec_abs(z) > c->k[FTRL_L1], solved, zero);
}

static inline void ftrl_prepare(const struct push_facts *push, struct coefficients *out)
{
    /* An exponential schedule comes as near to 0 as it likes. */
    out->k[FTRL_OVER_LR] = 1 / fmax(push->option[OPTION_LR], 1e-18);
    out->k[FTRL_POWER] = -push->option[OPTION_LR_POWER];
    out->k[FTRL_L1] = push->option[OPTION_L1];
    out->k[FTRL_TWO_L2] = 2 * push->option[OPTION_L2];
    out->k[FTRL_TWO_SHRINKAGE] = 2 * push->option[OPTION_L2_SHRINKAGE];
    out->flags = push->option[OPTION_LR_POWER] == -0.5 ? FTRL_SQUARE_ROOT : 0;
}

static inline size_t ftrl_slots(const double *option, struct slot_spec *slots)
{
    slots[FTRL_N] = (struct slot_spec){"n", option[OPTION_INITIAL_ACCUMULATOR]};
    slots[FTRL_Z] = (struct slot_spec){"z", 0};
    return 2;
}

static inline const char *ftrl_check_options(const double *option)
{
    enum schedule schedule = (enum schedule)option[OPTION_SCHEDULE];
    if (option[OPTION_LR] == 0)
        return "ftrl divides by its lr, which cannot be 0";
    if ((option[OPTION_WARMUP_STEPS] != 0 && option[OPTION_WARMUP_START] == 0) ||
        (schedule == SCHEDULE_LINEAR && option[OPTION_END_FACTOR] == 0) ||
        (schedule == SCHEDULE_COSINE && option[OPTION_MIN_LR] == 0) ||
        (schedule >= SCHEDULE_EXPONENTIAL && option[OPTION_GAMMA] == 0))
        return "ftrl divides by its lr, so its warm-up and schedule must stay above 0";
    if (option[OPTION_WEIGHT_DECAY] != 0 || option[OPTION_NOISE] != 0 ||
        option[OPTION_PROJECTION] != PROJECTION_NONE)
        return "ftrl sets the weights outright, so it takes no weight_decay, noise or projection";
    return NULL;
}

static const struct option_default ftrl_options[] = {
    {OPTION_LR, 0.01}, {OPTION_LR_POWER, -0.5}, {OPTION_INITIAL_ACCUMULATOR, 0.1},
    {OPTION_L1, 0},    {OPTION_L2, 0},          {OPTION_L2_SHRINKAGE, 0},
    {OPTION_NONE}};

static const struct rule ftrl_rule = {
    .name = "ftrl",
    .options = ftrl_options,
    .slots = ftrl_slots,
    .prepare = ftrl_prepare,
    .sets_weights = true,
    .needs_plain_stores = true,
    .check_options = ftrl_check_options,
};

#endif
