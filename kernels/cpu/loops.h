/* Every kernel. Each file in sets/ compiles them for one target and precision, as KERNEL_SET. */
#ifndef KERNELS_CPU_LOOPS_H
#define KERNELS_CPU_LOOPS_H

#include "kernels/cpu/gather.h"
#include "kernels/cpu/plain.h"
#include "kernels/cpu/staged.h"
#include "kernels/rules/all.h"
#include "kernels/rules/writes.h"

static inline bool is_plain(const struct job *job)
{
    const struct stages *stages = &job->stages;
    return !job->storage && !job->step_squares && !job->saved_step && !job->saved_grad &&
           !job->average && !stages->penalty && !stages->nonnegative && stages->decay == 0 &&
           stages->noise == 0 && !stages->clips;
}

#define DEFINE_KERNEL(name, update, tile_loop, before_row, traits)          \
    static void name##_tile(const struct tile *tile, const struct job *job) \
    {                                                                       \
        tile_loop;                                                          \
    }                                                                       \
    static void name##_kernel(const struct job *job)                        \
    {                                                                       \
        if (is_plain(job))                                                  \
            run_plain(job, update, before_row, traits);                     \
        else                                                                \
            run_staged(job, name##_tile, before_row, traits);               \
    }

#define DEFINE_RULE_KERNEL(name, formula, before_row, traits)                                    \
    KERNEL_INLINE void name##_update(vec g, struct place at, const struct constants *c)          \
    {                                                                                            \
        if ((traits)&SETS_WEIGHTS)                                                               \
            write_assign(formula##_step(g, at, c), at, c);                                       \
        else                                                                                     \
            write_sub(formula##_step(g, at, c), at, c);                                          \
    }                                                                                            \
    DEFINE_KERNEL(name, name##_update, rule_tile(tile, job, formula##_step, traits), before_row, \
                  traits)

#define DEFINE_WRITE_KERNEL(name) \
    DEFINE_KERNEL(name, write_##name, write_tile(tile, job, write_##name), NULL, 0)

FOR_EACH_RULE(DEFINE_RULE_KERNEL)
DEFINE_WRITE_KERNEL(assign)
DEFINE_WRITE_KERNEL(add)
DEFINE_WRITE_KERNEL(sub)
DEFINE_WRITE_KERNEL(moving_average)

#define RULE_KERNEL(name, ...) name##_kernel,

const struct kernel_set KERNEL_SET = {
    .rule = {FOR_EACH_RULE(RULE_KERNEL)},
    .write = {[WRITE_ASSIGN] = assign_kernel,
              [WRITE_ADD] = add_kernel,
              [WRITE_SUB] = sub_kernel,
              [WRITE_MOVING_AVERAGE] = moving_average_kernel},
    .gather = gather_kernel,
};

#endif
