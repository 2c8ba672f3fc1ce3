/* Which job, rows and elements a thread has. */
#ifndef KERNELS_CUDA_WALK_CUH
#define KERNELS_CUDA_WALK_CUH

#include "kernels/cuda/launch.h"
#include "kernels/rules/random.h"

KERNEL_INLINE const struct cuda_job *job_of_block(const struct cuda_job *jobs, uint32_t count)
{
    uint32_t low = 0;
    for (uint32_t high = count; high - low > 1;) {
        uint32_t middle = (low + high) / 2;
        if (jobs[middle].first_block <= blockIdx.x)
            low = middle;
        else
            high = middle;
    }
    return &jobs[low];
}

/* Among the threads of its job. */
KERNEL_INLINE uint32_t thread_number(const struct cuda_job *work)
{
    return (blockIdx.x - work->first_block) * CUDA_BLOCK_THREADS + threadIdx.x;
}

/* Neighbouring threads of a warp, which take the same segments. */
struct team {
    uint32_t size;
    uint32_t member;
    uint32_t mask;
};

KERNEL_INLINE struct team team_of_thread(const struct cuda_job *work)
{
    uint32_t size = 1U << work->team_shift;
    uint32_t member = threadIdx.x & (size - 1);
    return {size, member,
            ~0U >> (CUDA_WARP_THREADS - size) << (threadIdx.x % CUDA_WARP_THREADS - member)};
}

/* No member goes on until all have come this far. */
KERNEL_INLINE real from_leader(struct team team, real value)
{
    return __shfl_sync(team.mask, value, 0, (int)team.size);
}

KERNEL_INLINE struct row_ref span_start(const struct cuda_job *work, uint32_t span)
{
    const struct job *job = &work->job;
    if (job->refs)
        return job->refs[span];
    struct row_ref start = {job->first.row + span, job->first.position + span,
                            job->first.id + span};
    if (work->block_ids) {
        uint64_t block = start.row >> work->block_shift;
        start.id = work->block_ids[block - (job->first.row >> work->block_shift)] + start.row -
                   (block << work->block_shift);
    }
    return start;
}

/* A vector's worth of a span. */
struct site {
    size_t stored; /* its offset in the variable's arrays */
    size_t given;  /* and in the input or output */
    uint64_t first_id;
    uint32_t offset; /* in the span */
    uint32_t lanes;
    bool wide; /* whole and aligned, so one access moves it */
};

KERNEL_INLINE struct site site_in(const struct cuda_job *work, struct row_ref start,
                                  uint32_t offset)
{
    size_t stored = start.row * work->job.width + offset;
    size_t given = start.position * work->job.width + offset;
    uint32_t left = work->span_length - offset;
    uint32_t lanes = left < LANES ? left : LANES;
    return {stored, given, start.id,
            offset, lanes, lanes == LANES && (stored | given) % LANES == 0};
}

KERNEL_INLINE struct element_id first_element(const struct job *job, struct site site)
{
    uint32_t width = (uint32_t)job->width;
    return {site.first_id + site.offset / width, site.offset % width};
}

/* The whole team calls begin(team, start) for each segment, and then shares out its visit(site). */
template <typename Begin, typename Visit>
KERNEL_INLINE void walk(const struct cuda_job *work, Begin begin, Visit visit)
{
    struct team team = team_of_thread(work);
    uint32_t teams = work->block_count * (CUDA_BLOCK_THREADS >> work->team_shift);
    for (uint32_t segment = thread_number(work) >> work->team_shift; segment < work->segment_count;
         segment += teams) {
        uint32_t span = segment / work->span_segments;
        if (work->skipped && work->skipped[span / 8] >> span % 8 & 1)
            continue;
        struct row_ref start = span_start(work, span);
        begin(team, start);
        uint32_t from = (segment - span * work->span_segments) * work->segment_length;
        uint32_t to = from + work->segment_length;
        for (uint32_t i = from + team.member * LANES; i < to && i < work->span_length;
             i += team.size * LANES)
            visit(site_in(work, start, i));
    }
}

#endif
