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

#endif
