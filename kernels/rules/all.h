/* To add a rule, write its file, include it here, and give it a row in FOR_EACH_RULE. */
#ifndef KERNELS_RULES_ALL_H
#define KERNELS_RULES_ALL_H

#include "kernels/rules/adagrad.h"
#include "kernels/rules/adam.h"
#include "kernels/rules/amsgrad.h"
#include "kernels/rules/ftrl.h"
#include "kernels/rules/momentum.h"
#include "kernels/rules/nesterov.h"
#include "kernels/rules/rmsprop.h"
#include "kernels/rules/rowwise_adagrad.h"
#include "kernels/rules/sgd.h"
#include "kernels/rules/sign.h"
#include "kernels/rules/variational_sgd.h"
#include "kernels/rules/writes.h"

/* name_update is the whole of a push that has no stages. */
#define DEFINE_UPDATE(name, formula, before_row, traits)                                \
    KERNEL_INLINE void name##_update(vec g, struct place at, const struct constants *c) \
    {                                                                                   \
        if ((traits)&SETS_WEIGHTS)                                                      \
            write_assign(formula##_step(g, at, c), at, c);                              \
        else                                                                            \
            write_sub(formula##_step(g, at, c), at, c);                                 \
    }
FOR_EACH_RULE(DEFINE_UPDATE)

#endif
