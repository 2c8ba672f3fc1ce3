/* The loop for a push with no stage, and a write, on 32-bit and 64-bit weights. */
#ifndef KERNELS_CPU_PLAIN_H
#define KERNELS_CPU_PLAIN_H

#include "kernels/cpu/elements.h"

/* Where the elements begin that a span prefetches, in the variable's arrays and in the input. */
struct lookahead {
    size_t offset;
    size_t input_offset;
};

KERNEL_INLINE struct lookahead look_ahead(const struct job *job, struct row_ref now,
                                          const struct row_ref *coming, unsigned traits)
{
    if (coming)
        return (struct lookahead){coming->row * job->width, coming->position * job->width};
    size_t onward = PREFETCH_ONWARD_BYTES / sizeof(real);
    /* A row's gradient is summed before its update begins, so all of it is needed a row sooner. */
    size_t position = now.position + (traits & NEEDS_MEAN_SQUARE ? 1 : 0);
    return (struct lookahead){now.row * job->width + onward, position * job->width + onward};
}

KERNEL_INLINE void prefetch_lines(const struct job *job, struct lookahead ahead, size_t index)
{
    prefetch_line((const char *)job->input + (ahead.input_offset + index) * sizeof(real));
    prefetch_line((const real *)job->weights + ahead.offset + index);
    UNROLLED
    for (size_t s = 0; s < MAX_SLOTS; s++) {
        if (!job->slots[s])
            break;
        prefetch_line((const real *)job->slots[s] + ahead.offset + index);
    }
}

/* It prefetches a line at a time, since a whole row's lines at once would stall the arithmetic. */
KERNEL_INLINE void plain_span(const struct job *job, struct row_ref start, size_t length,
                              struct lookahead ahead, element_fn *update, const struct constants *c)
{
    struct arrays arrays = {job->weights, {job->slots[0], job->slots[1], job->slots[2]}};
    size_t offset = start.row * job->width;
    const void *input = input_at(job, start.position * job->width);
    size_t done = 0;
    if (LANES > 1 && input) {
        for (; done + LINE_ELEMENTS <= length; done += LINE_ELEMENTS) {
            prefetch_lines(job, ahead, done);
            UNROLLED
            for (size_t i = 0; i < LINE_ELEMENTS; i += LANES)
                update(load_at(input, done + i, LANES),
                       (struct place){&arrays, offset + done + i, LANES}, c);
        }
        if (done == length)
            return;
        prefetch_lines(job, ahead, done);
    }
    FOR_VECTORS(length - done, update(load_at(input, done + i, lanes),
                                      (struct place){&arrays, offset + done + i, lanes}, c));
}

KERNEL_INLINE void run_plain(const struct job *shared, element_fn *update, row_fn *before_row,
                             unsigned traits)
{
    /* Local copies, which stores to the rows cannot alias, stay in registers. */
    const struct job job = *shared;
    struct constants c = constants_of(job.coefficients);
    bool by_rows = job.refs || before_row;
    size_t ahead = job.refs ? rows_ahead(&job) : 0;
    size_t row_state_bytes = traits & NEEDS_MEAN_SQUARE ? sizeof(real) : sizeof(uint64_t);
    for (size_t r = 0; r < (by_rows ? job.count : 1); r++) {
        struct row_ref ref = row_at(&job, r);
        const struct row_ref *coming = coming_ref(&job, r + ahead);
        if (LANES == 1)
            prefetch_ref(shared, coming);
        if (before_row) {
            if (coming)
                __builtin_prefetch((const char *)job.row_state + coming->row * row_state_bytes);
            struct row_place row = {job.row_state, ref.row};
            if (traits & NEEDS_MEAN_SQUARE) {
                const real *gradient = input_at(&job, ref.position * job.width);
                const real *next = job.refs || !gradient ? NULL : gradient + job.width;
                row.mean_square = sum_of_squares(gradient, job.width, next) / (real)job.width;
            }
            c.row = vec_splat(before_row(row, job.coefficients));
        }
        plain_span(&job, ref, by_rows ? job.width : job.count * job.width,
                   look_ahead(&job, ref, coming, traits), update, &c);
    }
}

#endif
