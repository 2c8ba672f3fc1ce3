/* The stages around any rule, element by element. */
#ifndef KERNELS_RULES_STAGES_H
#define KERNELS_RULES_STAGES_H

#include "kernels/rules/formula.h"
#include "kernels/rules/penalty.h"

/* `factor` and `peak` are those of each element's group; for l1 and l2, the factor is the scale. */
KERNEL_INLINE vec with_penalty(vec g, vec x, enum penalty penalty, vec factor, vec peak)
{
    if (penalty == PENALTY_L1)
        return g + factor * vec_sign(x);
    if (penalty_is_max(penalty))
        return g + vec_select(vec_abs(x) == peak, factor * vec_sign(x), vec_splat(0));
    return g + factor * x;
}

KERNEL_INLINE void take_step(vec step, struct place at, bool nonnegative)
{
    vec x;
    UPDATE(x, weight(at), nonnegative ? vec_max(x - step, vec_splat(0)) : x - step);
}

/* How far the average moves toward x at its `count`th update: all the way at the first. */
static inline double average_rate(double chi, uint64_t count)
{
    return chi == 1 ? 1 / (double)count : (1 - chi) / (1 - whole_power(chi, count));
}

#endif
