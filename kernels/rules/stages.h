/* The stages around any rule, element by element. */
#ifndef KERNELS_RULES_STAGES_H
#define KERNELS_RULES_STAGES_H

#include "kernels/rules/formula.h"
#include "kernels/rules/penalty.h"

/* `factor` and `peak` are those of each element's group; for l1 and l2, the factor is the scale. */
KERNEL_INLINE vec with_penalty(vec g, vec x, enum penalty penalty, vec factor, vec peak)
{
    if (penalty == PENALTY_L1)
        g += factor * vec_sign(x);
    else if (penalty_is_max(penalty))
        g += vec_select(vec_abs(x) == peak, factor * vec_sign(x), vec_splat(0));
    else
        g += factor * x;
    return vec_clamp(g, vec_splat(real_sqrt(REAL_MAX))); /* rules rely on a finite square */
}

/* Runs a rule on a gradient that has its penalty, and moves the weights. Gives the step taken. */
KERNEL_INLINE vec staged_step(vec g, vec noise, struct place at, const struct stages *stages,
                              step_fn *formula, unsigned traits, const struct constants *c)
{
    vec x = cell_load(weight(at));
    vec step = formula(g, at, c);
    if (traits & SETS_WEIGHTS) {
        cell_store(weight(at), step);
        return x - step;
    }
    if (stages->decay != 0)
        step += vec_splat((real)stages->decay) * x;
    if (stages->noise != 0)
        step += noise;
    if (stages->clips)
        step *= vec_splat((real)stages->clip_factor);
    UPDATE(x, weight(at), stages->nonnegative ? vec_max(x - step, vec_splat(0)) : x - step);
    return step;
}

/* An infinite 16-bit weight would never come back, and would turn to NaN under weight decay. */
KERNEL_INLINE vec saturated(vec x, enum half_format storage)
{
    vec zero = vec_splat(0);
    x = vec_select(x == zero, x * zero, x); /* only some targets' clamps flush a subnormal */
    return vec_clamp(x, vec_splat(storage == HALF_F16 ? 65504 : (real)0x1.fep127));
}

/* How far the average moves toward x at its `count`th update: all the way at the first. */
KERNEL_FUNCTION double average_rate(double chi, uint64_t count)
{
    return chi == 1 ? 1 / (double)count : (1 - chi) / (1 - whole_power(chi, count));
}

#endif
