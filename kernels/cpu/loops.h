/* The row loop. Each file in sets/ compiles it for one target and precision, as KERNEL_SET. */
#ifndef KERNELS_CPU_LOOPS_H
#define KERNELS_CPU_LOOPS_H

#include "kernels/kernels.h"
#include "kernels/rules/all.h"
#include "kernels/rules/writes.h"

enum {
    CACHE_LINE_BYTES = 64,
    PREFETCH_ROWS_AHEAD = 8,
    PREFETCH_ROW_BYTES = 512 /* past this the processor's own prefetcher has caught on */
};

/* Changes the elements at `at`, given their input. */
typedef void element_fn(vec input, struct place at, const struct constants *c);

KERNEL_INLINE void prefetch_row(const void *array, size_t row_bytes, uint64_t row)
{
    const char *start = (const char *)array + row * row_bytes;
    size_t bytes = row_bytes < PREFETCH_ROW_BYTES ? row_bytes : PREFETCH_ROW_BYTES;
    for (size_t offset = 0; offset < bytes; offset += CACHE_LINE_BYTES)
        __builtin_prefetch(start + offset);
}

KERNEL_INLINE void prefetch_ahead(const struct job *job, size_t index)
{
    if (index + PREFETCH_ROWS_AHEAD >= job->count + job->refs_ahead)
        return;
    uint64_t row = job->refs[index + PREFETCH_ROWS_AHEAD].row;
    prefetch_row(job->weights, job->width * sizeof(real), row);
    for (size_t s = 0; s < MAX_SLOTS && job->slots[s]; s++)
        prefetch_row(job->slots[s], job->width * sizeof(real), row);
}

/* One vector, or a part of one. With no `update`, it is copied to the output. */
KERNEL_INLINE void visit(const struct job *job, size_t offset, size_t position, size_t lanes,
                         element_fn *update, const struct constants *c)
{
    struct place at = {job, offset, lanes};
    size_t byte = position * sizeof(real);
    if (!update)
        vec_store((char *)job->output + byte, cell_load(weight(at)), lanes);
    else if (job->input)
        update(vec_load((const char *)job->input + byte, lanes), at, c);
    else
        update(vec_splat(0), at, c);
}

KERNEL_INLINE void visit_span(const struct job *job, struct row_ref start, size_t length,
                              element_fn *update, const struct constants *c)
{
    size_t offset = start.row * job->width;
    size_t position = start.position * job->width;
    size_t i = 0;
    for (; i + LANES <= length; i += LANES)
        visit(job, offset + i, position + i, LANES, update, c);
    if (LANES > 1 && i < length)
        visit(job, offset + i, position + i, length - i, update, c);
}

KERNEL_INLINE void visit_rows(const struct job *shared, element_fn *update)
{
    /* Local copies, which stores to the rows cannot alias, stay in registers. */
    const struct job job = *shared;
    struct constants c = {0};
    if (update) {
        c.flags = job.coefficients->flags;
        for (size_t i = 0; i < MAX_COEFFICIENTS; i++)
            c.k[i] = vec_splat((real)job.coefficients->k[i]);
    }

    if (!job.refs) {
        visit_span(&job, job.first, job.count * job.width, update, &c);
        return;
    }
    for (size_t i = 0; i < job.count; i++) {
        prefetch_ahead(shared, i);
        visit_span(&job, job.refs[i], job.width, update, &c);
    }
}

#define DEFINE_KERNEL(name, update)                  \
    static void name##_kernel(const struct job *job) \
    {                                                \
        visit_rows(job, update);                     \
    }

#define DEFINE_RULE_KERNEL(name, formula)                                               \
    KERNEL_INLINE void name##_update(vec g, struct place at, const struct constants *c) \
    {                                                                                   \
        write_sub(formula##_step(g, at, c), at, c);                                     \
    }                                                                                   \
    DEFINE_KERNEL(name, name##_update)

FOR_EACH_RULE(DEFINE_RULE_KERNEL)
DEFINE_KERNEL(assign, write_assign)
DEFINE_KERNEL(add, write_add)
DEFINE_KERNEL(sub, write_sub)
DEFINE_KERNEL(moving_average, write_moving_average)
DEFINE_KERNEL(gather, NULL)

#define RULE_KERNEL(name, formula) name##_kernel,

const struct kernel_set KERNEL_SET = {
    .rule = {FOR_EACH_RULE(RULE_KERNEL)},
    .write = {[WRITE_ASSIGN] = assign_kernel,
              [WRITE_ADD] = add_kernel,
              [WRITE_SUB] = sub_kernel,
              [WRITE_MOVING_AVERAGE] = moving_average_kernel},
    .gather = gather_kernel,
};

#endif
