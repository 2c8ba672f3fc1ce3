#ifndef KERNELS_RULES_RMSPROP_H
#define KERNELS_RULES_RMSPROP_H

#include "kernels/rules/formula.h"

enum { RMSPROP_V, RMSPROP_U, RMSPROP_C };
enum { RMSPROP_LR, RMSPROP_ONE_MINUS_RHO, RMSPROP_MU, RMSPROP_EPS, RMSPROP_VARIANCE_FLOOR };
enum { RMSPROP_CENTERED = 1, RMSPROP_PYTORCH = 2 };

KERNEL_INLINE vec rmsprop_step(vec g, struct place at, const struct constants *c)
{
    vec v;
    UPDATE(v, slot(at, RMSPROP_V), toward(v, g * g, c->k[RMSPROP_ONE_MINUS_RHO]));
    if (c->flags & RMSPROP_CENTERED) {
        vec mean;
        UPDATE(mean, slot(at, RMSPROP_C), toward(mean, g, c->k[RMSPROP_ONE_MINUS_RHO]));
        v = vec_max(v - mean * mean, c->k[RMSPROP_VARIANCE_FLOOR] * (g - mean) * (g - mean));
    }

    bool pytorch = c->flags & RMSPROP_PYTORCH;
    vec scaled = pytorch ? divide_or_zero(g, vec_sqrt(v) + c->k[RMSPROP_EPS])
                         : divide_or_zero(c->k[RMSPROP_LR] * g, vec_sqrt(v + c->k[RMSPROP_EPS]));
    vec u;
    UPDATE(u, slot(at, RMSPROP_U), capped_both_ways(c->k[RMSPROP_MU] * u + scaled));
    return pytorch ? c->k[RMSPROP_LR] * u : u;
}

static inline void rmsprop_prepare(const struct push_facts *push, struct coefficients *out)
{
    double rho = push->option[OPTION_RHO];
    out->k[RMSPROP_LR] = push->option[OPTION_LR];
    out->k[RMSPROP_ONE_MINUS_RHO] = 1 - rho;
    out->k[RMSPROP_MU] = push->option[OPTION_MOMENTUM];
    out->k[RMSPROP_EPS] = push->option[OPTION_EPS];
    /* Under a lock, v - c^2 >= (1 - rho)(g - c)^2. In a race c can run ahead of v. */
    out->k[RMSPROP_VARIANCE_FLOOR] = push->racing ? (1 - rho) / (RACE_SLACK * RACE_SLACK) : 0;
    out->flags = (push->option[OPTION_CENTERED] != 0 ? RMSPROP_CENTERED : 0) |
                 (push->option[OPTION_CONVENTION] == CONVENTION_PYTORCH ? RMSPROP_PYTORCH : 0);
}

static inline size_t rmsprop_slots(const double *option, struct slot_spec *slots)
{
    bool tensorflow = option[OPTION_CONVENTION] == CONVENTION_TENSORFLOW;
    slots[RMSPROP_V] = (struct slot_spec){"v", tensorflow ? 1.0 : 0.0};
    slots[RMSPROP_U] = (struct slot_spec){"u", 0};
    slots[RMSPROP_C] = (struct slot_spec){"c", 0};
    return option[OPTION_CENTERED] != 0 ? 3 : 2;
}

static const struct option_default rmsprop_options[] = {{OPTION_LR, 0.001},   {OPTION_RHO, 0.9},
                                                        {OPTION_MOMENTUM, 0}, {OPTION_EPS, 1e-10},
                                                        {OPTION_CENTERED, 0}, {OPTION_NONE}};

static const struct rule rmsprop_rule = {
    .name = "rmsprop",
    .options = rmsprop_options,
    .slots = rmsprop_slots,
    .prepare = rmsprop_prepare,
};

#endif
