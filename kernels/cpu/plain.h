/* The loop for a push with no stage, and a write, on 32-bit and 64-bit weights. */
#ifndef KERNELS_CPU_PLAIN_H
#define KERNELS_CPU_PLAIN_H

#include "kernels/cpu/elements.h"

KERNEL_INLINE void prefetch_run(const struct job *job, const void *input, size_t offset,
                                size_t index)
{
    if (job->refs)
        return;
    prefetch_onward(input, index);
    prefetch_onward(job->weights, offset + index);
    if (job->slots[0])
        prefetch_onward(job->slots[0], offset + index);
    if (job->slots[1])
        prefetch_onward(job->slots[1], offset + index);
}

KERNEL_INLINE void plain_span(const struct job *job, struct row_ref start, size_t length,
                              element_fn *update, const struct constants *c)
{
    struct arrays arrays = {job->weights, {job->slots[0], job->slots[1], job->slots[2]}};
    size_t offset = start.row * job->width;
    const void *input = input_at(job, start.position * job->width);
    if (input)
        FOR_VECTORS(length, (prefetch_run(job, input, offset, i),
                             update(load_at(input, i, lanes),
                                    (struct place){&arrays, offset + i, lanes}, c)));
    else
        FOR_VECTORS(length, update(vec_splat(0), (struct place){&arrays, offset + i, lanes}, c));
}

KERNEL_INLINE void run_plain(const struct job *shared, element_fn *update, row_fn *before_row,
                             unsigned traits)
{
    /* Local copies, which stores to the rows cannot alias, stay in registers. */
    const struct job job = *shared;
    struct constants c = constants_of(job.coefficients);
    bool by_rows = job.refs || before_row;
    for (size_t r = 0; r < (by_rows ? job.count : 1); r++) {
        struct row_ref ref = row_at(&job, r);
        prefetch_ahead(shared, r,
                       !before_row                  ? 0
                       : traits & NEEDS_MEAN_SQUARE ? sizeof(real)
                                                    : sizeof(uint64_t));
        if (before_row) {
            struct row_place row = {job.row_state, ref.row};
            if (traits & NEEDS_MEAN_SQUARE)
                row.mean_square =
                    sum_of_squares(input_at(&job, ref.position * job.width), job.width,
                                   job.refs ? NULL : (real *)job.weights + ref.row * job.width) /
                    (real)job.width;
            c.row = vec_splat(before_row(row, job.coefficients));
        }
        plain_span(&job, ref, by_rows ? job.width : job.count * job.width, update, &c);
    }
}

#endif
