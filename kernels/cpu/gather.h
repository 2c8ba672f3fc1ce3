/* Reading rows. */
#ifndef KERNELS_CPU_GATHER_H
#define KERNELS_CPU_GATHER_H

#include "kernels/cpu/elements.h"
#include "kernels/rules/writes.h"

/* By vectors and not by memcpy, which need not move a racing element in one piece. */
KERNEL_INLINE void copy_span(char *out, const real *from, size_t length)
{
    FOR_VECTORS(length, vec_store(out + i * sizeof(real), vec_load(from + i, lanes), lanes));
}

KERNEL_INLINE void copy_long_span(char *out, const real *from, size_t length)
{
    for (; length >= LINE_ELEMENTS; length -= LINE_ELEMENTS) {
        prefetch_line((const char *)from + PREFETCH_ONWARD_BYTES);
        prefetch_line(out + PREFETCH_ONWARD_BYTES);
        copy_span(out, from, LINE_ELEMENTS);
        from += LINE_ELEMENTS;
        out += CACHE_LINE_BYTES;
    }
    copy_span(out, from, length);
}

KERNEL_INLINE void gather_span(const struct job *job, struct row_ref start, size_t length)
{
    size_t offset = start.row * job->width;
    char *out = (char *)job->output + start.position * job->width * sizeof(real);
    bool averaged = job->average && ((const uint64_t *)job->average_counts)[start.row];
    if (job->storage && !averaged) {
        half_widen(job->storage, (const uint16_t *)job->weights + offset, out, length);
        return;
    }
    const real *from = (const real *)(averaged ? job->average : job->weights) + offset;
    if (!job->row_state) {
        if (job->refs)
            copy_span(out, from, length);
        else
            copy_long_span(out, from, length);
        return;
    }
    vec decay =
        vec_splat(pending_decay(((const uint64_t *)job->row_state)[start.row], job->coefficients));
    FOR_VECTORS(length,
                vec_store(out + i * sizeof(real), decay * vec_load(from + i, lanes), lanes));
}

static void gather_kernel(const struct job *job)
{
    bool by_rows = job->refs || job->average || job->row_state;
    size_t ahead = rows_ahead(job);
    for (size_t r = 0; r < (by_rows ? job->count : 1); r++) {
        prefetch_ref(job, coming_ref(job, r + ahead));
        gather_span(job, row_at(job, r), by_rows ? job->width : job->count * job->width);
    }
}

#endif
