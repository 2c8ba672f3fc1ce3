/* FBGEMM's Adam for embeddings, with one second moment for each row. */
#ifndef KERNELS_RULES_PARTIAL_ROWWISE_ADAM_H
#define KERNELS_RULES_PARTIAL_ROWWISE_ADAM_H

#include "kernels/rules/adam.h"

/* Gives what the row's m is multiplied by. */
KERNEL_INLINE real partial_rowwise_adam_row(struct row_place row, const struct coefficients *c)
{
    struct cell cell = {(real *)row.state + row.index, 1};
    real square = capped_one(row.mean_square);
    real rate = (real)c->k[ADAM_ONE_MINUS_BETA2];
    real v;
    if (row.dry)
        v = toward_one(*cell.address, square, rate);
    else
        UPDATE_ONE(v, cell, toward_one(v, square, rate));
    real denominator = real_sqrt(v) + flushed((real)c->k[ADAM_EPS]);
    return denominator == 0 ? 0 : 1 / denominator;
}

KERNEL_INLINE vec partial_rowwise_adam_step(vec g, struct place at, const struct constants *c)
{
    return c->k[ADAM_RATE] * adam_capped(c->row * adam_update_m(g, at, c), c);
}

static inline void partial_rowwise_adam_prepare(const struct push_facts *push,
                                                struct coefficients *out)
{
    adam_prepare(push, out);
    out->k[ADAM_EPS] = push->option[OPTION_EPS] * adam_v_correction(push);
    out->k[ADAM_RATIO_CAP] *= sqrt((double)push->width); /* one element may have all of a row's g */
}

static const struct option_default partial_rowwise_adam_options[] = {{OPTION_LR, 0.01},
                                                                     {OPTION_BETA1, 0.9},
                                                                     {OPTION_BETA2, 0.999},
                                                                     {OPTION_EPS, 1e-8},
                                                                     {OPTION_NONE}};

static const struct rule partial_rowwise_adam_rule = {
    .name = "partial_rowwise_adam",
    .options = partial_rowwise_adam_options,
    .slots = only_slot_m,
    .prepare = partial_rowwise_adam_prepare,
    .m_divisor = "v_row",
    .row_state = ROW_STATE_SLOT,
    .row_slot = "v_row",
};

#endif
