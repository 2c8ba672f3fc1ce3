/* Running a launch on the host. */
#include <fenv.h>

#include "tests/standin/intrinsics.h"
#include "tests/standin/standin.h"

/* The host's memory would work here, and not on a GPU. */
static void check_pointers(const struct cuda_job *work)
{
    const struct job *job = &work->job;
    const void *pointers[] = {
        job->weights,    job->slots[0],   job->slots[1],  job->slots[2],       job->refs,
        job->input,      job->output,     job->row_state, job->column_factors, job->column_peaks,
        job->saved_step, job->saved_grad, job->average,   job->average_counts, job->step_squares,
        work->skipped,   work->block_ids};
    for (size_t i = 0; i < sizeof pointers / sizeof *pointers; i++)
        REQUIRE(!pointers[i] || (memory_holds(MEMORY_DEVICE, pointers[i], 1) &&
                                 (uintptr_t)pointers[i] % CUDA_VECTOR_BYTES == 0),
                "a job points outside the device's memory, or is not aligned");
}

static enum precision precision_of(const void *kernel)
{
    for (size_t target = 0; target < CUDA_TARGET_COUNT; target++)
        for (enum precision precision = 0; precision < PRECISION_COUNT; precision++)
            for (size_t id = 0; id < KERNEL_COUNT; id++)
                if (kernel == (void *)cuda_kernel_sets[target][precision]->plain[id] ||
                    kernel == (void *)cuda_kernel_sets[target][precision]->staged[id])
                    return precision;
    return PRECISION_COUNT;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel)
{
    attributes->maxThreadsPerBlock = CUDA_BLOCK_THREADS;
    return precision_of(kernel) < PRECISION_COUNT ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

void grid_run(const struct grid *grid)
{
    REQUIRE(memory_holds(MEMORY_DEVICE, grid->jobs, grid->job_count * sizeof *grid->jobs),
            "a table of jobs outside the device's memory");
    for (size_t i = 0; i < grid->job_count; i++)
        check_pointers(&grid->jobs[i]);

    /* As nvcc's --ftz does, flush subnormal floats and keep subnormal doubles. */
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    if (precision_of((void *)grid->kernel) == PRECISION_F32)
        kernels_enter(false);
    /* A GPU keeps no order among warps, so take the one that a mistake would least expect. */
    for (blockIdx.x = grid->block_count; blockIdx.x--;)
        for (uint32_t warp = CUDA_BLOCK_WARPS; warp--;)
            warp_run(grid, warp * CUDA_WARP_THREADS);
    fesetenv(&callers);
}
