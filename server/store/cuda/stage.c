#include "server/store/cuda/stage.h"

#include <stdlib.h>
#include <string.h>

#include "server/store/cuda/pinned.h"

/* Below this, a copy on the host costs less than a call to the driver. */
enum { DIRECT_FROM_BYTES = 64 << 10 };

static void mirror_free(const struct gpu *gpu, struct mirror mirror)
{
    gpu_must(gpu, cudaFreeHost(mirror.host));
    gpu_must(gpu, cudaFree(mirror.device));
}

static bool mirror_allocate(const struct gpu *gpu, size_t bytes, struct mirror *out)
{
    void *host;
    void *device;
    if (!gpu_try(gpu, cudaMalloc(&device, bytes)))
        return false;
    /* The driver has several ways to say that it cannot pin more. A fault shows at the next call.
     */
    if (cudaMallocHost(&host, bytes) != cudaSuccess) {
        gpu_must(gpu, cudaFree(device));
        return false;
    }
    *out = (struct mirror){host, device, bytes};
    return true;
}

static size_t aligned(size_t bytes)
{
    return (bytes + STAGE_ALIGNMENT - 1) / STAGE_ALIGNMENT * STAGE_ALIGNMENT;
}

bool stage_open(struct stage *stage, struct gpu *gpu)
{
    stage->gpu = gpu;
    bool opened = gpu_try(gpu, cudaStreamCreateWithFlags(&stage->stream, cudaStreamNonBlocking)) &&
                  mirror_allocate(gpu, STAGE_BYTES, &stage->own);
    stage->memory = stage->own;
    return opened;
}

bool stage_enlarge(struct stage *stage, size_t bytes)
{
    if (bytes <= stage->memory.bytes)
        return true;
    stage_collect(stage);
    stage_shrink(stage);
    return mirror_allocate(stage->gpu, aligned(bytes), &stage->memory);
}

void stage_shrink(struct stage *stage)
{
    if (stage->memory.host == stage->own.host)
        return;
    stage_collect(stage);
    mirror_free(stage->gpu, stage->memory);
    stage->memory = stage->own;
}

void stage_close(struct stage *stage)
{
    stage_collect(stage);
    if (stage->own.host)
        mirror_free(stage->gpu, stage->own);
    if (stage->stream)
        gpu_must(stage->gpu, cudaStreamDestroy(stage->stream));
}

size_t stage_free_bytes(const struct stage *stage, size_t jobs)
{
    size_t count = stage->job_count + jobs;
    size_t used = stage->sent + aligned(count * sizeof(struct cuda_job)) + stage->returned;
    return count <= STAGE_JOBS && used < stage->memory.bytes ? stage->memory.bytes - used : 0;
}

static struct mirror part_at(const struct stage *stage, size_t offset, size_t bytes)
{
    return (struct mirror){stage->memory.host + offset, stage->memory.device + offset, bytes};
}

struct mirror stage_send(struct stage *stage, size_t bytes)
{
    stage->sent += aligned(bytes);
    return part_at(stage, stage->sent - aligned(bytes), bytes);
}

static void copy_in(struct stage *stage, const void *from, size_t bytes)
{
    if (bytes)
        gpu_must(stage->gpu, cudaMemcpyAsync(stage->memory.device + stage->copied, from, bytes,
                                             cudaMemcpyHostToDevice, stage->stream));
    stage->copied = stage->sent;
    stage->in_flight = true;
}

static void copy_in_staged(struct stage *stage)
{
    copy_in(stage, stage->memory.host + stage->copied, stage->sent - stage->copied);
}

void *stage_send_from(struct stage *stage, const void *from, size_t bytes)
{
    bool is_direct = bytes >= DIRECT_FROM_BYTES && pinned_holds(stage->gpu, from);
    if (is_direct)
        copy_in_staged(stage);
    struct mirror place = stage_send(stage, bytes);
    if (is_direct)
        copy_in(stage, from, bytes);
    else
        memcpy(place.host, from, bytes);
    return place.device;
}

struct mirror stage_return(struct stage *stage, size_t bytes)
{
    stage->returned += aligned(bytes);
    return part_at(stage, stage->memory.bytes - stage->returned, bytes);
}

void stage_add(struct stage *stage, const struct staged_job *job)
{
    struct staged_job *added = &stage->jobs[stage->job_count++];
    *added = *job;
    for (const struct staged_job *earlier = stage->jobs; earlier < added; earlier++)
        added->wave += earlier->variable == job->variable;
}

static int compare_launches(const void *a, const void *b)
{
    const struct staged_job *left = *(const struct staged_job *const *)a;
    const struct staged_job *right = *(const struct staged_job *const *)b;
    if (left->wave != right->wave)
        return left->wave < right->wave ? -1 : 1;
    return ((uintptr_t)left->kernel > (uintptr_t)right->kernel) -
           ((uintptr_t)left->kernel < (uintptr_t)right->kernel);
}

struct launch {
    cuda_kernel_fn *kernel;
    const struct cuda_job *jobs; /* on the GPU */
    uint32_t job_count;
    uint32_t block_count;
};

/* Writes the table of jobs, with those of one wave and kernel together as a launch. */
static size_t plan_launches(struct stage *stage, struct launch *launches)
{
    const struct staged_job *sorted[STAGE_JOBS];
    for (size_t i = 0; i < stage->job_count; i++)
        sorted[i] = &stage->jobs[i];
    qsort(sorted, stage->job_count, sizeof *sorted, compare_launches);

    struct mirror table = stage_send(stage, stage->job_count * sizeof(struct cuda_job));
    size_t count = 0;
    for (size_t i = 0; i < stage->job_count; i++) {
        if (i == 0 || compare_launches(&sorted[i - 1], &sorted[i]) != 0)
            launches[count++] =
                (struct launch){sorted[i]->kernel, (struct cuda_job *)table.device + i};
        struct launch *launch = &launches[count - 1];
        struct cuda_job *job = (struct cuda_job *)table.host + i;
        *job = sorted[i]->job;
        job->first_block = launch->block_count;
        launch->block_count += job->block_count;
        launch->job_count++;
    }
    return count;
}

static void launch_kernels(const struct stage *stage, struct launch *launches, size_t count)
{
    for (struct launch *launch = launches; launch < launches + count; launch++) {
        void *arguments[] = {&launch->jobs, &launch->job_count};
        dim3 grid = {launch->block_count, 1, 1};
        dim3 block = {CUDA_BLOCK_THREADS, 1, 1};
        gpu_must(stage->gpu, cudaLaunchKernel((const void *)launch->kernel, grid, block, arguments,
                                              0, stage->stream));
    }
}

void stage_launch(struct stage *stage, cudaEvent_t order, bool lags)
{
    struct gpu *gpu = stage->gpu;
    if (!stage->job_count)
        return;
    unsigned locks = 0;
    for (size_t i = 0; i < stage->job_count; i++)
        locks |= stage->jobs[i].locks;
    struct launch launches[STAGE_JOBS];
    size_t count = plan_launches(stage, launches);

    copy_in_staged(stage);
    gpu_must(gpu, cudaStreamWaitEvent(stage->stream, order, 0));
    pthread_mutex_lock(&gpu->launch_mutex);
    gpu_must(gpu, cudaStreamWaitEvent(stage->stream, gpu->fence, 0));
    for (unsigned left = locks; left; left &= left - 1)
        gpu_must(gpu, cudaStreamWaitEvent(stage->stream, gpu->locks[__builtin_ctz(left)], 0));
    launch_kernels(stage, launches, count);
    for (unsigned left = locks; left; left &= left - 1)
        gpu_must(gpu, cudaEventRecord(gpu->locks[__builtin_ctz(left)], stage->stream));
    gpu_must(gpu, cudaEventRecord(order, stage->stream));
    if (lags)
        gpu_must(gpu, cudaEventRecord(gpu->fence, stage->stream));
    pthread_mutex_unlock(&gpu->launch_mutex);
    struct mirror back = part_at(stage, stage->memory.bytes - stage->returned, stage->returned);
    if (back.bytes)
        gpu_must(gpu, cudaMemcpyAsync(back.host, back.device, back.bytes, cudaMemcpyDeviceToHost,
                                      stage->stream));
    else
        stage->job_count = 0; /* they have nothing to hand out */
}

void stage_collect(struct stage *stage)
{
    if (!stage->in_flight)
        return;
    gpu_must(stage->gpu, cudaStreamSynchronize(stage->stream));
    for (const struct staged_job *job = stage->jobs; job < stage->jobs + stage->job_count; job++) {
        if (job->output)
            memcpy(job->output, job->returned, job->output_bytes);
        for (size_t i = 0; job->step_squares && i < job->job.block_count * CUDA_BLOCK_WARPS; i++)
            *job->step_squares += ((const double *)job->returned)[i];
    }
    stage->in_flight = false;
    stage->sent = stage->copied = stage->returned = stage->job_count = 0;
}
