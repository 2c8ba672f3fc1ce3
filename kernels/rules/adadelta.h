/* Steps whose size follows that of the steps before. */
#ifndef KERNELS_RULES_ADADELTA_H
#define KERNELS_RULES_ADADELTA_H

#include "kernels/rules/formula.h"

enum { ADADELTA_V, ADADELTA_D };
enum { ADADELTA_LR, ADADELTA_ONE_MINUS_RHO, ADADELTA_EPS };

/*
 * It works out the step's square, which d needs, and so takes one root and not two. The v that it
 * divides by holds this very gradient, so a race cannot make the step larger than a lock allows.
 */
KERNEL_INLINE vec adadelta_step(vec g, struct place at, const struct constants *c)
{
    vec rate = c->k[ADADELTA_ONE_MINUS_RHO];
    vec eps = c->k[ADADELTA_EPS];
    vec v;
    UPDATE(v, slot(at, ADADELTA_V), toward(v, g * g, rate));
    vec share = divide_or_zero(g * g, capped(v + eps));
    vec d;
    vec square;
    UPDATE(d, slot(at, ADADELTA_D),
           (square = capped(share * capped(d + eps)), toward(d, square, rate)));
    vec size = c->k[ADADELTA_LR] * vec_sqrt(square);
    return vec_select(g < vec_splat(0), -size, size);
}

static inline void adadelta_prepare(const struct push_facts *push, struct coefficients *out)
{
    out->k[ADADELTA_LR] = push->option[OPTION_LR];
    out->k[ADADELTA_ONE_MINUS_RHO] = 1 - push->option[OPTION_RHO];
    out->k[ADADELTA_EPS] = push->option[OPTION_EPS];
}

static inline size_t adadelta_slots(const double *option, struct slot_spec *slots)
{
    (void)option;
    slots[ADADELTA_V] = (struct slot_spec){"v", 0};
    slots[ADADELTA_D] = (struct slot_spec){"d", 0};
    return 2;
}

static const struct option_default adadelta_options[] = {
    {OPTION_LR, 1}, {OPTION_RHO, 0.9}, {OPTION_EPS, 1e-6}, {OPTION_NONE}};

WHOLE_TABLE_AND_LAZY_RULES(adadelta, .options = adadelta_options, .slots = adadelta_slots,
                           .prepare = adadelta_prepare);

#endif
