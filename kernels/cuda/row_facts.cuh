/* What a team works out for a row before it updates it. Sums keep the CPU's order. */
#ifndef KERNELS_CUDA_ROW_FACTS_CUH
#define KERNELS_CUDA_ROW_FACTS_CUH

#include "kernels/cuda/memory.cuh"
#include "kernels/rules/stages.h"

struct row_penalty {
    real factor, peak;
};

KERNEL_INLINE struct row_penalty measure_row_penalty(const struct cuda_job *work, struct team team,
                                                     struct row_ref row)
{
    const struct stages *stages = &work->job.stages;
    if (!penalty_by_rows(stages->penalty))
        return {(real)stages->penalty_scale, 0};
    struct weight_group group = {};
    for (uint32_t i = 0; team.member == 0 && i < work->span_length; i += LANES) {
        struct site site = site_in(work, row, i);
        vec x = load_weights(&work->job, site);
        FOR_LANES(lane)
            if (lane < site.lanes)
                group_add(&group, flushed(x.lane[lane]));
    }
    return {from_leader(team, (real)group_factor(&group, stages->penalty, stages->penalty_scale)),
            from_leader(team, (real)group.peak)};
}

KERNEL_INLINE vec penalized(const struct job *job, struct row_penalty row, struct site site, vec g,
                            vec x)
{
    if (!job->stages.penalty)
        return g;
    vec factor = vec_splat(row.factor);
    vec peak = vec_splat(row.peak);
    if (job->column_factors) {
        factor = vec_load(element_at<real>(job->column_factors, site.offset), site.lanes);
        peak = vec_load(element_at<real>(job->column_peaks, site.offset), site.lanes);
    }
    return with_penalty(g, x, job->stages.penalty, factor, peak);
}

/* The team's first members hold the SUM_LANES partial sums. Only the leader gets the total. */
KERNEL_INLINE real fold(struct team team, vec sums)
{
    UNROLLED
    for (uint32_t half = SUM_LANES / LANES / 2; half; half /= 2) {
        if (half >= team.size)
            continue;
        vec other;
        FOR_LANES(i)
            other.lane[i] = __shfl_xor_sync(team.mask, sums.lane[i], (int)half);
        sums += other;
    }
    UNROLLED
    for (uint32_t half = LANES / 2; half; half /= 2)
        FOR_LANES(i)
            if (i < half)
                sums.lane[i] += sums.lane[i + half];
    return sums.lane[0];
}

/* `penalty` is NULL in a plain kernel. */
KERNEL_INLINE real row_mean_square(const struct cuda_job *work, struct team team,
                                   struct row_ref row, const struct row_penalty *penalty)
{
    const struct job *job = &work->job;
    bool penalizes = penalty && job->stages.penalty;
    uint32_t tile = penalizes ? (uint32_t)TILE : work->span_length;
    real total = 0;
    for (uint32_t done = 0; done < work->span_length; done += tile) {
        vec sums = vec_splat(0);
        for (uint32_t i = done + team.member * LANES;
             team.member * LANES < SUM_LANES && i < done + tile && i < work->span_length;
             i += SUM_LANES) {
            struct site site = site_in(work, row, i);
            vec g = load(job->input, site.given, site);
            if (penalizes) {
                g = penalized(job, *penalty, site, g, load_weights(job, site));
                g = vec_load(g.lane, site.lanes);
            }
            sums += g * g;
        }
        total += fold(team, sums);
    }
    return flushed(total / (real)job->width);
}

KERNEL_INLINE vec run_row_hook(const struct cuda_job *work, struct team team, struct row_ref row,
                               const struct row_penalty *penalty, row_fn *before_row,
                               unsigned traits)
{
    struct row_place place = {work->job.row_state, row.row, 0, work->job.step_squares != NULL};
    if (traits & NEEDS_MEAN_SQUARE)
        place.mean_square = row_mean_square(work, team, row, penalty);
    return vec_splat(from_leader(team, team.member ? 0 : before_row(place, &work->coefficients)));
}

KERNEL_INLINE real count_average(const struct job *job, struct team team, struct row_ref row)
{
    uint64_t *count = element_at<uint64_t>(job->average_counts, row.row);
    return from_leader(team, team.member ? 0 : (real)average_rate(job->stages.average, ++*count));
}

#endif
