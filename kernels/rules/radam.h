/* Rectified Adam: adam's formula, at a rate that allows for how few gradients v has seen. */
#ifndef KERNELS_RULES_RADAM_H
#define KERNELS_RULES_RADAM_H

#include "kernels/rules/adam.h"

static inline void radam_prepare(const struct push_facts *push, struct coefficients *out)
{
    double beta2 = push->option[OPTION_BETA2];
    double t = (double)push->step;
    double most = 2 / (1 - beta2) - 1;
    double seen = most - 2 * t * pow(beta2, t) / (1 - pow(beta2, t));
    adam_prepare(push, out);
    out->k[ADAM_EPS] = push->option[OPTION_EPS];
    if (seen > 5) { /* PyTorch's threshold; the paper has 4 */
        out->k[ADAM_RATE] *=
            sqrt((seen - 4) * (seen - 2) * most / ((most - 4) * (most - 2) * seen));
    } else {
        out->k[ADAM_RATE] = push->option[OPTION_LR] / (1 - pow(push->option[OPTION_BETA1], t));
        out->flags = ADAM_M_ALONE;
    }
}

WHOLE_TABLE_AND_LAZY_RULES(radam, .options = adam_options, .slots = adam_slots,
                           .prepare = radam_prepare, .m_divisor = "v");

#endif
