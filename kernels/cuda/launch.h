/*
 * The CUDA kernels, as the host sees them.
 *
 * One launch runs a table of jobs that share a kernel and touch no row twice. Each job has its own
 * blocks, whose threads form teams: a warp, or as much of one as a row needs.
 */
#ifndef KERNELS_CUDA_LAUNCH_H
#define KERNELS_CUDA_LAUNCH_H

#include "kernels/initializer.h"

enum {
    CUDA_WARP_THREADS = 32,
    CUDA_BLOCK_THREADS = 256,
    CUDA_BLOCK_WARPS = 8,
    CUDA_VECTOR_BYTES = 16,      /* every array of a job is aligned to this */
    CUDA_JOB_ELEMENTS = 1 << 30, /* at most, so that threads count in 32 bits */
    CUDA_DRY_RUN_BLOCKS = 1024   /* at most */
};

/* All that it points to is in the device's memory. */
struct cuda_job {
    /* Its `coefficients` and `initializer` are not used. `step_squares` gets a sum for each warp.
     */
    struct job job;
    struct coefficients coefficients;
    struct initializer initializer;

    /* For a run, and each may be NULL. */
    const uint8_t *skipped; /* a bit for each of its rows, set to leave the row out */
    const uint64_t
        *block_ids; /* the first id in each block of 2^block_shift rows that it touches */
    unsigned block_shift;

    /* From cuda_job_prepare. A span is a row, or the whole run if rows do not matter. */
    uint32_t span_length;
    uint32_t segment_length; /* what a team takes of a span at a time */
    uint32_t span_segments;
    uint32_t segment_count;
    unsigned team_shift;
    uint32_t block_count;

    uint32_t first_block; /* the sum of block_count over the jobs before it in the table */
};

/* Launch it with CUDA_BLOCK_THREADS threads in each of the jobs' blocks. */
typedef void cuda_kernel_fn(const struct cuda_job *jobs, uint32_t job_count);

struct cuda_kernel_set {
    size_t lanes; /* elements that a thread takes at a time */
    cuda_kernel_fn *plain[KERNEL_COUNT];
    cuda_kernel_fn *staged[KERNEL_COUNT];
};

enum cuda_target { CUDA_WIDE, CUDA_ATOMIC, CUDA_TARGET_COUNT };

extern const struct cuda_kernel_set *const cuda_kernel_sets[CUDA_TARGET_COUNT][PRECISION_COUNT];

/* Shares out a job of at least one row among threads, and gives the kernel to run it with. */
cuda_kernel_fn *cuda_job_prepare(struct cuda_job *job, enum kernel_id id, enum precision precision,
                                 enum cuda_target target);

#endif
