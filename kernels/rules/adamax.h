/* Adam with a decaying maximum of |g| in place of the root of v. */
#ifndef KERNELS_RULES_ADAMAX_H
#define KERNELS_RULES_ADAMAX_H

#include "kernels/rules/adam.h"

enum { ADAMAX_G_MAX = ADAM_M + 1 };

/* Its other coefficients are adam's. PyTorch adds eps to |g|, and Keras to the maximum. */
enum { ADAMAX_BETA2 = ADAM_ONE_MINUS_BETA2, ADAMAX_EPS_OF_G = ADAM_RATIO_CAP + 1 };

KERNEL_INLINE vec adamax_step(vec g, struct place at, const struct constants *c)
{
    vec g_max;
    UPDATE(g_max, slot(at, ADAMAX_G_MAX),
           vec_max(c->k[ADAMAX_BETA2] * g_max, vec_abs(g) + c->k[ADAMAX_EPS_OF_G]));
    return c->k[ADAM_RATE] * adam_ratio(adam_update_m(g, at, c), g_max, c);
}

static inline void adamax_prepare(const struct push_facts *push, struct coefficients *out)
{
    double beta1 = push->option[OPTION_BETA1];
    double beta2 = push->option[OPTION_BETA2];
    double t = (double)push->step;
    bool pytorch = push->option[OPTION_CONVENTION] == CONVENTION_PYTORCH;
    out->k[ADAM_RATE] = push->option[OPTION_LR] / (1 - pow(beta1, t));
    out->k[ADAM_ONE_MINUS_BETA1] = 1 - beta1;
    out->k[ADAMAX_BETA2] = beta2;
    out->k[ADAM_EPS] = pytorch ? 0 : push->option[OPTION_EPS];
    out->k[ADAMAX_EPS_OF_G] = pytorch ? push->option[OPTION_EPS] : 0;
    if (push->racing) { /* under a lock, the gradient of i steps ago is at most g_max / beta2^i */
        out->k[ADAM_RATIO_CAP] = RACE_SLACK * (1 - beta1) * sum_of_powers(beta1, beta2, t);
        out->flags = ADAM_CAPPED;
    }
}

static inline size_t adamax_slots(const double *option, struct slot_spec *slots)
{
    slots[ADAMAX_G_MAX] = (struct slot_spec){"g_max", 0};
    return only_slot_m(option, slots) + 1;
}

static const struct option_default adamax_options[] = {{OPTION_LR, 0.002},
                                                       {OPTION_BETA1, 0.9},
                                                       {OPTION_BETA2, 0.999},
                                                       {OPTION_EPS, 1e-8},
                                                       {OPTION_NONE}};

WHOLE_TABLE_AND_LAZY_RULES(adamax, .options = adamax_options, .slots = adamax_slots,
                           .prepare = adamax_prepare, .m_divisor = "g_max");

#endif
