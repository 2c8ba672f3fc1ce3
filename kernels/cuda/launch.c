#include "kernels/cuda/launch.h"

#include "kernels/rules/penalty.h"

/* Many times what any card runs at once. Past this, each team takes several segments. */
enum { MOST_BLOCKS = 1 << 14 };

extern const struct cuda_kernel_set cuda_wide_f32, cuda_wide_f64, cuda_atomic_f32, cuda_atomic_f64;

const struct cuda_kernel_set *const cuda_kernel_sets[CUDA_TARGET_COUNT][PRECISION_COUNT] = {
    [CUDA_WIDE] = {&cuda_wide_f32, &cuda_wide_f64},
    [CUDA_ATOMIC] = {&cuda_atomic_f32, &cuda_atomic_f64},
};

static size_t parts_of(size_t total, size_t part)
{
    return (total + part - 1) / part;
}

static void share_out(struct cuda_job *work, size_t lanes, bool updates)
{
    const struct job *job = &work->job;
    bool row_facts = job->row_state || job->average || penalty_by_rows(job->stages.penalty);
    bool by_rows =
        row_facts || job->refs || job->column_factors || work->skipped || work->block_ids;
    size_t length = by_rows ? job->width : job->count * job->width;
    unsigned shift = 0;
    while (1 << shift < CUDA_WARP_THREADS && lanes << shift < length)
        shift++;
    work->team_shift = shift;
    work->span_length = (uint32_t)length;

    /* What is worked out once for a row can only be handed round within a team. */
    work->segment_length = (uint32_t)(row_facts && updates ? length : lanes << shift);
    work->span_segments = (uint32_t)parts_of(length, work->segment_length);
    work->segment_count = work->span_segments * (uint32_t)(by_rows ? job->count : 1);
    size_t blocks = parts_of(work->segment_count, CUDA_BLOCK_THREADS >> shift);
    size_t most = job->step_squares ? CUDA_DRY_RUN_BLOCKS : MOST_BLOCKS;
    work->block_count = (uint32_t)(blocks < most ? blocks : most);
}

cuda_kernel_fn *cuda_job_prepare(struct cuda_job *job, enum kernel_id id, enum precision precision,
                                 enum cuda_target target)
{
    bool only_stores = id >= KERNEL_GATHER || id == KERNEL_WRITE + WRITE_ASSIGN;
    const struct cuda_kernel_set *set =
        cuda_kernel_sets[only_stores || job->job.step_squares ? CUDA_WIDE : target][precision];
    share_out(job, set->lanes, id < KERNEL_GATHER);
    return job_is_plain(&job->job) ? set->plain[id] : set->staged[id];
}
