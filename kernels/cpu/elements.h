/* What the plain and the staged loops share. */
#ifndef KERNELS_CPU_ELEMENTS_H
#define KERNELS_CPU_ELEMENTS_H

#include "kernels/rules/formula.h"

enum {
    CACHE_LINE_BYTES = 64,
    LINE_ELEMENTS = CACHE_LINE_BYTES / sizeof(real),
    PREFETCH_ONWARD_BYTES = 2048, /* a processor's own prefetcher stops at each page's end */
    PREFETCH_ROWS_BYTES = 4096,   /* the rows that take long enough to cover a miss */
    PREFETCH_MOST_ROWS = 32,
    PREFETCH_ROW_BYTES = 512 /* past this the processor's own prefetcher has caught on */
};

KERNEL_INLINE size_t weight_bytes(const struct job *job)
{
    return job->storage ? sizeof(uint16_t) : sizeof(real);
}

/* Into the second-level cache, which can wait for more lines at once. Any address will do. */
KERNEL_INLINE void prefetch_line(const void *at)
{
    __builtin_prefetch(at, 0, 2);
}

KERNEL_INLINE void prefetch_row(const void *array, size_t row_bytes, uint64_t row)
{
    const char *start = (const char *)array + row * row_bytes;
    size_t bytes = row_bytes < PREFETCH_ROW_BYTES ? row_bytes : PREFETCH_ROW_BYTES;
    for (size_t offset = 0; offset < bytes; offset += CACHE_LINE_BYTES)
        prefetch_line(start + offset);
}

KERNEL_INLINE size_t rows_ahead(const struct job *job)
{
    size_t rows = PREFETCH_ROWS_BYTES / (job->width * sizeof(real));
    return rows < 1 ? 1 : rows > PREFETCH_MOST_ROWS ? PREFETCH_MOST_ROWS : rows;
}

/* NULL if the job has no refs, or no more. */
KERNEL_INLINE const struct row_ref *coming_ref(const struct job *job, size_t index)
{
    return job->refs && index < job->count + job->refs_ahead ? &job->refs[index] : NULL;
}

KERNEL_INLINE void prefetch_ref(const struct job *job, const struct row_ref *ref)
{
    if (!ref)
        return;
    prefetch_row(job->weights, job->width * weight_bytes(job), ref->row);
    for (size_t s = 0; s < MAX_SLOTS && job->slots[s]; s++)
        prefetch_row(job->slots[s], job->width * sizeof(real), ref->row);
    if (job->input)
        prefetch_row(job->input, job->width * sizeof(real), ref->position);
}

KERNEL_INLINE struct row_ref row_at(const struct job *job, size_t index)
{
    if (job->refs)
        return job->refs[index];
    return (struct row_ref){job->first.row + index, job->first.position + index,
                            job->first.id + index};
}

/* NULL reads as zeros. */
KERNEL_INLINE vec load_at(const void *values, size_t index, size_t lanes)
{
    return values ? vec_load((const char *)values + index * sizeof(real), lanes) : vec_splat(0);
}

KERNEL_INLINE const void *input_at(const struct job *job, size_t index)
{
    return job->input ? (const char *)job->input + index * sizeof(real) : NULL;
}

/* Evaluates `action` with each whole vector of [0, length), and then the rest, as i and lanes. */
#define FOR_VECTORS(length, action)                                         \
    do {                                                                    \
        size_t i = 0;                                                       \
        for (const size_t lanes = LANES; i + lanes <= (length); i += lanes) \
            (action);                                                       \
        const size_t lanes = (length)-i;                                    \
        if (LANES > 1 && lanes)                                             \
            (action);                                                       \
    } while (0)

/* As much of `needed_next` is prefetched meanwhile, so that memory is kept busy. */
KERNEL_INLINE real sum_of_squares(const void *values, size_t length, const real *needed_next)
{
    enum { VECTORS = SUM_LANES / LANES };
    vec sums[VECTORS] = {0};
    size_t i = 0;
    for (; i + SUM_LANES <= length; i += SUM_LANES) {
        if (needed_next)
            prefetch_row(needed_next + i, SUM_LANES * sizeof(real), 0);
        UNROLLED
        for (size_t v = 0; v < VECTORS; v++) {
            vec value = load_at(values, i + v * LANES, LANES);
            sums[v] += value * value;
        }
    }
    UNROLLED
    for (size_t v = 0; v < VECTORS; v++, i += LANES) {
        if (i < length) {
            vec value = load_at(values, i, length - i < LANES ? length - i : LANES);
            sums[v] += value * value;
        }
    }
    UNROLLED
    for (size_t half = VECTORS / 2; half; half /= 2)
        UNROLLED
    for (size_t v = 0; v < half; v++)
        sums[v] += sums[v + half];
    real last[LANES];
    vec_store(last, sums[0], LANES);
    UNROLLED
    for (size_t half = LANES / 2; half; half /= 2)
        UNROLLED
    for (size_t lane = 0; lane < half; lane++)
        last[lane] += last[lane + half];
    return last[0];
}

#endif
