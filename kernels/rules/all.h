/* To add a rule, write its file, include it here, and give it its rows in kernels/rule.h. */
#ifndef KERNELS_RULES_ALL_H
#define KERNELS_RULES_ALL_H

#include "kernels/rules/adadelta.h"
#include "kernels/rules/adagrad.h"
#include "kernels/rules/adam.h"
#include "kernels/rules/adamax.h"
#include "kernels/rules/amsgrad.h"
#include "kernels/rules/ftrl.h"
#include "kernels/rules/lion.h"
#include "kernels/rules/momentum.h"
#include "kernels/rules/nadam.h"
#include "kernels/rules/nesterov.h"
#include "kernels/rules/partial_rowwise_adam.h"
#include "kernels/rules/radam.h"
#include "kernels/rules/rmsprop.h"
#include "kernels/rules/rowwise_adagrad.h"
#include "kernels/rules/sgd.h"
#include "kernels/rules/sign.h"
#include "kernels/rules/variational_sgd.h"
#include "kernels/rules/writes.h"

/* formula_update is the whole of a push that has no stages. */
#define DEFINE_UPDATE(formula, before_row, traits)                                         \
    KERNEL_INLINE void formula##_update(vec g, struct place at, const struct constants *c) \
    {                                                                                      \
        if ((traits)&SETS_WEIGHTS)                                                         \
            write_assign(formula##_step(g, at, c), at, c);                                 \
        else                                                                               \
            write_sub(formula##_step(g, at, c), at, c);                                    \
    }
FOR_EACH_FORMULA(DEFINE_UPDATE)

#endif
