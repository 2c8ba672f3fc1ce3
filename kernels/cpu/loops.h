/* Every kernel. Each file in sets/ compiles them for one target and precision, as KERNEL_SET. */
#ifndef KERNELS_CPU_LOOPS_H
#define KERNELS_CPU_LOOPS_H

#include "kernels/cpu/gather.h"
#include "kernels/cpu/plain.h"
#include "kernels/cpu/staged.h"
#include "kernels/initializer.h"
#include "kernels/rules/all.h"

#define DEFINE_KERNEL(name, update, tile_loop, before_row, traits)          \
    static void name##_tile(const struct tile *tile, const struct job *job) \
    {                                                                       \
        tile_loop;                                                          \
    }                                                                       \
    static void name##_kernel(const struct job *job)                        \
    {                                                                       \
        if (job_is_plain(job))                                              \
            run_plain(job, update, before_row, traits);                     \
        else                                                                \
            run_staged(job, name##_tile, before_row, traits);               \
    }

#define DEFINE_FORMULA_KERNEL(name, before_row, traits)                                       \
    DEFINE_KERNEL(name, name##_update, rule_tile(tile, job, name##_step, traits), before_row, \
                  traits)

#define DEFINE_WRITE_KERNEL(name, before_row) \
    DEFINE_KERNEL(name, write_##name, write_tile(tile, job, write_##name), before_row, 0)

FOR_EACH_FORMULA(DEFINE_FORMULA_KERNEL)
FOR_EACH_WRITE(DEFINE_WRITE_KERNEL)

static void fill_kernel(const struct job *job)
{
    for (size_t r = 0; r < (job->refs ? job->count : 1); r++) {
        struct row_ref first = row_at(job, r);
        initialize_rows(job->initializer, BY_PRECISION(PRECISION_F32, PRECISION_F64), job->width,
                        first.id, job->refs ? 1 : job->count,
                        (char *)job->weights + first.row * job->width * weight_bytes(job));
    }
}

#define KERNEL_NAME(name, ...) name##_kernel,
#define KERNEL_OF_RULE(name, formula) formula##_kernel,

const struct kernel_set KERNEL_SET = {
    {FOR_EACH_RULE(KERNEL_OF_RULE) FOR_EACH_WRITE(KERNEL_NAME) gather_kernel, fill_kernel}};

#endif
