/* Rows between a GPU and the host as they are, for checkpoints. */
#include <string.h>

#include "server/store/cuda/lane.h"
#include "server/store/variable.h"

static void copy_arrays(const struct stage *stage, const struct row_copy *copy, char *staged)
{
    for (const struct array *array = copy->arrays; array < copy->arrays + copy->array_count;
         array++) {
        char *rows = (char *)*array->place + copy->rows.first * array->row_bytes;
        size_t bytes = copy->rows.count * array->row_bytes;
        if (copy->to_device)
            gpu_must(stage->gpu,
                     cudaMemcpyAsync(rows, staged, bytes, cudaMemcpyDeviceToDevice, stage->stream));
        else
            gpu_must(stage->gpu,
                     cudaMemcpyAsync(staged, rows, bytes, cudaMemcpyDeviceToDevice, stage->stream));
        staged += bytes;
    }
}

static void copy_on_host(const struct row_copy *copy, char *staged)
{
    for (size_t i = 0; i < copy->array_count; i++) {
        size_t bytes = copy->rows.count * copy->arrays[i].row_bytes;
        memcpy(copy->to_device ? staged : copy->host[i], copy->to_device ? copy->host[i] : staged,
               bytes);
        staged += bytes;
    }
}

bool lane_prepare_copies(struct batch *batch, size_t bytes, struct error *error)
{
    return stage_enlarge(&((struct lane *)batch)->stages[0], bytes) || fail_to_stage(bytes, error);
}

/* No kernel runs beside the copies within the GPU, which take microseconds. PCIe is crossed
 * outside. */
void lane_copy_rows(struct batch *batch, const struct row_copy *copy)
{
    struct stage *stage = &((struct lane *)batch)->stages[0];
    struct gpu *gpu = stage->gpu;
    size_t bytes = 0;
    for (size_t i = 0; i < copy->array_count; i++)
        bytes += copy->rows.count * copy->arrays[i].row_bytes;
    struct mirror memory = stage->memory;
    stage_collect(stage); /* an earlier batch may lag there */
    if (copy->to_device) {
        copy_on_host(copy, memory.host);
        gpu_must(gpu, cudaMemcpyAsync(memory.device, memory.host, bytes, cudaMemcpyHostToDevice,
                                      stage->stream));
    }
    /* A push to a whole-tensor variable is several kernels, under this lock. */
    pthread_rwlock_t *lock =
        copy->variable->definition.push_rules.whole_tensor ? &copy->variable->stripes->lock : NULL;
    if (lock)
        pthread_rwlock_wrlock(lock);
    pthread_mutex_lock(&gpu->launch_mutex);
    gpu_must(gpu, cudaStreamWaitEvent(stage->stream, gpu->fence, 0));
    for (const struct lane *lane = gpu->lanes; lane; lane = lane->next)
        gpu_must(gpu, cudaStreamWaitEvent(stage->stream, lane->order, 0));
    copy_arrays(stage, copy, memory.device);
    gpu_must(gpu, cudaEventRecord(gpu->fence, stage->stream));
    pthread_mutex_unlock(&gpu->launch_mutex);
    if (lock)
        pthread_rwlock_unlock(lock);
    if (!copy->to_device)
        gpu_must(gpu, cudaMemcpyAsync(memory.host, memory.device, bytes, cudaMemcpyDeviceToHost,
                                      stage->stream));
    gpu_must(gpu, cudaStreamSynchronize(stage->stream));
    if (!copy->to_device)
        copy_on_host(copy, memory.host);
}
