/* The bodies of the kernels that read rows and make them. */
#ifndef KERNELS_CUDA_ROWS_CUH
#define KERNELS_CUDA_ROWS_CUH

#include "kernels/cuda/memory.cuh"
#include "kernels/rules/initial.h"
#include "kernels/rules/writes.h"

KERNEL_INLINE void run_gather(const struct cuda_job *work)
{
    const struct job *job = &work->job;
    bool averaged = false;
    real decay = 1;
    walk(
        work,
        [&](struct team, struct row_ref row) {
            averaged = job->average && *element_at<uint64_t>(job->average_counts, row.row);
            if (job->row_state)
                decay = pending_decay(*element_at<uint64_t>(job->row_state, row.row),
                                      &work->coefficients);
        },
        [&](struct site site) {
            vec x = averaged ? load(job->average, site.stored, site) : load_weights(job, site);
            store(job->output, site.given, site, job->row_state ? vec_splat(decay) * x : x);
        });
}

KERNEL_INLINE void run_fill(const struct cuda_job *work)
{
    const struct job *job = &work->job;
    walk(
        work, [](struct team, struct row_ref) {},
        [&](struct site site) {
            struct element_id at = first_element(job, site);
            struct pair pair;
            vec x;
            FOR_LANES(i) {
                if (i == 0 || at.column % 2 == 0)
                    pair = initial_pair(&work->initializer, at.row, (uint32_t)(at.column / 2));
                x.lane[i] = (real)pair_member(pair, at.column);
                at = next_element(at, job->width);
            }
            store_weights(job, site, x);
        });
}

#endif
