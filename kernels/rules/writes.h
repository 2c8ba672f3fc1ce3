/* The direct writes, which change weights and leave slots alone. */
#ifndef KERNELS_RULES_WRITES_H
#define KERNELS_RULES_WRITES_H

#include "kernels/rules/formula.h"

KERNEL_INLINE void write_assign(vec value, struct place at, const struct constants *c)
{
    (void)c;
    cell_store(weight(at), value);
}

KERNEL_INLINE void write_add(vec value, struct place at, const struct constants *c)
{
    (void)c;
    vec x;
    UPDATE(x, weight(at), x + value);
}

KERNEL_INLINE void write_sub(vec value, struct place at, const struct constants *c)
{
    (void)c;
    vec x;
    UPDATE(x, weight(at), x - value);
}

KERNEL_INLINE void write_moving_average(vec value, struct place at, const struct constants *c)
{
    vec x;
    UPDATE(x, weight(at), toward(x, value, c->k[WRITE_ONE_MINUS_DECAY]));
}

/* What a row of age `age` is still to be multiplied by. */
KERNEL_INLINE real pending_decay(uint64_t age, const struct coefficients *c)
{
    return (real)whole_power(c->k[PENDING_BETA], c->step > age ? c->step - age : 0);
}

KERNEL_INLINE real settle_row(struct row_place row, const struct coefficients *c)
{
    uint64_t *age = (uint64_t *)row.state + row.index;
    real decay = pending_decay(*age, c);
    *age = c->step;
    return decay;
}

KERNEL_INLINE void write_settle(vec unused, struct place at, const struct constants *c)
{
    (void)unused;
    cell_store(weight(at), c->row * cell_load(weight(at)));
}

/* X(name, row hook), in the order of enum kernel_id. */
#define FOR_EACH_WRITE(X) \
    X(assign, NULL) X(add, NULL) X(sub, NULL) X(moving_average, NULL) X(settle, settle_row)

#endif
