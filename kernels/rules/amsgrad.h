#ifndef KERNELS_RULES_AMSGRAD_H
#define KERNELS_RULES_AMSGRAD_H

#include "kernels/rules/adam.h"

enum { AMSGRAD_V_MAX = ADAM_V + 1 };

KERNEL_INLINE vec amsgrad_step(vec g, struct place at, const struct constants *c)
{
    vec v = adam_update_v(g, at, c);
    vec v_max;
    UPDATE(v_max, slot(at, AMSGRAD_V_MAX), vec_max(v_max, v));
    return c->k[ADAM_RATE] * adam_ratio(adam_update_m(g, at, c), vec_sqrt(v_max), c);
}

static inline void amsgrad_prepare(const struct push_facts *push, struct coefficients *out)
{
    adam_prepare(push, out);
    if (push->option[OPTION_BIAS_CORRECTION] != 0)
        return;
    out->k[ADAM_RATE] = push->option[OPTION_LR];
    out->k[ADAM_EPS] = push->option[OPTION_EPS];
}

static inline size_t amsgrad_slots(const double *option, struct slot_spec *slots)
{
    slots[AMSGRAD_V_MAX] = (struct slot_spec){"v_max", 0};
    return adam_slots(option, slots) + 1;
}

static const struct option_default amsgrad_options[] = {
    {OPTION_LR, 0.002}, {OPTION_BETA1, 0.9},         {OPTION_BETA2, 0.999},
    {OPTION_EPS, 1e-8}, {OPTION_BIAS_CORRECTION, 0}, {OPTION_NONE}};

static const struct rule amsgrad_rule = {
    .name = "amsgrad",
    .options = amsgrad_options,
    .slots = amsgrad_slots,
    .prepare = amsgrad_prepare,
    .m_divisor = "v",
};

#endif
