#ifndef KERNELS_RULES_ROWWISE_ADAGRAD_H
#define KERNELS_RULES_ROWWISE_ADAGRAD_H

#include "kernels/rules/adagrad.h"

/* Gives the row's rate. */
KERNEL_INLINE real rowwise_adagrad_row(struct row_place row, const struct coefficients *c)
{
    real *sum = (real *)row.state + row.index;
    real h = row.dry ? capped_one(*sum + row.mean_square) : add_to_one(sum, row.mean_square);
    real denominator = real_sqrt(h) + (real)c->k[ADAGRAD_EPS];
    return denominator == 0 ? 0 : (real)c->k[ADAGRAD_LR] / denominator;
}

KERNEL_INLINE vec rowwise_adagrad_step(vec g, struct place at, const struct constants *c)
{
    (void)at;
    return c->row * g;
}

static const struct option_default rowwise_adagrad_options[] = {
    {OPTION_LR, 0.01}, {OPTION_EPS, 1e-8}, {OPTION_NONE}};

static const struct rule rowwise_adagrad_rule = {
    .name = "rowwise_adagrad",
    .options = rowwise_adagrad_options,
    .prepare = adagrad_prepare,
    .row_state = ROW_STATE_SLOT,
    .row_slot = "h",
};

#endif
