/* A GPU as a device: opening it, its memory, and its lanes. */
#include <stdio.h>
#include <stdlib.h>

#include "server/store/cuda/lane.h"
#include "server/store/cuda/pinned.h"

enum { MOST_LANES_SET_ASIDE = 16 };

struct cuda_device {
    struct device device;
    struct gpu gpu;
    int index;
    char name[24];
    pthread_mutex_t lanes_mutex;
    struct lane *idle_lanes;
};

/* CUDA keeps the choice of GPU for each thread. */
static struct cuda_device *enter(struct device *device)
{
    struct cuda_device *cuda = (struct cuda_device *)device;
    gpu_must(&cuda->gpu, cudaSetDevice(cuda->index));
    return cuda;
}

static void *cuda_allocate(struct device *device, size_t bytes)
{
    const struct gpu *gpu = &enter(device)->gpu;
    void *memory;
    return gpu_try(gpu, cudaMalloc(&memory, bytes)) ? memory : NULL;
}

static void cuda_await_passes(struct device *device)
{
    const struct gpu *gpu = &enter(device)->gpu;
    gpu_must(gpu, cudaEventSynchronize(gpu->fence));
}

static void cuda_release(struct device *device, void *memory, size_t bytes)
{
    (void)bytes;
    cuda_await_passes(device);
    gpu_must(&enter(device)->gpu, cudaFree(memory));
}

static bool cuda_pin(struct device *device, void *memory, size_t bytes)
{
    return pinned_add(&enter(device)->gpu, memory, bytes);
}

static void cuda_unpin(struct device *device, void *memory)
{
    cuda_await_passes(device);
    pinned_remove(&enter(device)->gpu, memory);
}

static void cuda_copy(struct batch *batch, void *to, const void *from, size_t bytes)
{
    const struct stage *stage = &((struct lane *)batch)->stages[0];
    gpu_must(stage->gpu, cudaStreamWaitEvent(stage->stream, stage->gpu->fence, 0));
    gpu_must(stage->gpu, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stage->stream));
    gpu_must(stage->gpu, cudaStreamSynchronize(stage->stream));
}

static void *cuda_resize(struct batch *batch, void *memory, size_t bytes, size_t new_bytes)
{
    void *resized = cuda_allocate(batch->device, new_bytes);
    if (resized) {
        cuda_copy(batch, resized, memory, bytes < new_bytes ? bytes : new_bytes);
        cuda_release(batch->device, memory, bytes);
    }
    return resized;
}

static struct device_memory cuda_measure_memory(struct device *device)
{
    const struct gpu *gpu = &enter(device)->gpu;
    struct device_memory memory = {0};
    gpu_must(gpu, cudaMemGetInfo(&memory.free_bytes, &memory.total_bytes));
    return memory;
}

static struct lane *take_idle(struct cuda_device *cuda)
{
    pthread_mutex_lock(&cuda->lanes_mutex);
    struct lane *lane = cuda->idle_lanes;
    if (lane)
        cuda->idle_lanes = lane->next_idle;
    pthread_mutex_unlock(&cuda->lanes_mutex);
    return lane;
}

static void put_idle(struct cuda_device *cuda, struct lane *lane)
{
    pthread_mutex_lock(&cuda->lanes_mutex);
    lane->next_idle = cuda->idle_lanes;
    cuda->idle_lanes = lane;
    pthread_mutex_unlock(&cuda->lanes_mutex);
}

static struct lane *new_lane(struct cuda_device *cuda, struct error *error)
{
    struct lane *lane = lane_new(&cuda->device, &cuda->gpu);
    if (!lane)
        error_set(error, ERROR_EXHAUSTED, "the device is out of memory for staging a request");
    return lane;
}

/* It never waits for a lane, since its caller may hold a lock that a lane's holder wants. */
static struct batch *cuda_begin(struct device *device, struct error *error)
{
    struct cuda_device *cuda = enter(device);
    struct lane *lane = take_idle(cuda);
    return (struct batch *)(lane ? lane : new_lane(cuda, error));
}

static void cuda_end(struct batch *batch)
{
    lane_reset((struct lane *)batch);
    put_idle((struct cuda_device *)batch->device, (struct lane *)batch);
}

static void cuda_close(struct device *device)
{
    struct cuda_device *cuda = enter(device);
    for (struct lane *lane; (lane = take_idle(cuda));)
        lane_free(lane);
    for (size_t i = 0; i < GPU_LOCKS && cuda->gpu.locks[i]; i++)
        gpu_must(&cuda->gpu, cudaEventDestroy(cuda->gpu.locks[i]));
    if (cuda->gpu.fence)
        gpu_must(&cuda->gpu, cudaEventDestroy(cuda->gpu.fence));
    free(cuda);
}

static bool check_start(cudaError_t status, struct error *error)
{
    if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary)
        return fail(error, ERROR_UNSUPPORTED,
                    "this host has no NVIDIA driver, or one too old for CUDA %d",
                    CUDART_VERSION / 1000);
    if (status == cudaErrorNoKernelImageForDevice)
        return fail(error, ERROR_UNSUPPORTED,
                    "this build has no kernels for that GPU; add it to CUDA_ARCHS at configure");
    return status == cudaSuccess ||
           fail(error, ERROR_UNSUPPORTED, "%s", cudaGetErrorString(status));
}

/* CUDA would otherwise load each at its first launch, which a full GPU could fail. */
static bool load_kernels(const struct cuda_kernel_set *set, struct error *error)
{
    struct cudaFuncAttributes attributes;
    for (size_t id = 0; id < KERNEL_COUNT; id++)
        if (!check_start(cudaFuncGetAttributes(&attributes, (const void *)set->plain[id]), error) ||
            !check_start(cudaFuncGetAttributes(&attributes, (const void *)set->staged[id]), error))
            return false;
    return true;
}

static bool start_runtime(int index, struct error *error)
{
    int count;
    if (!check_start(cudaGetDeviceCount(&count), error))
        return false;
    if (index >= count)
        return fail(error, ERROR_NOT_FOUND, "this host shows %d GPU%s, numbered from 0", count,
                    count == 1 ? "" : "s");
    /* A waiting thread still spins, but gives way to one that has a request to serve. */
    bool ok = check_start(cudaSetDevice(index), error) &&
              check_start(cudaSetDeviceFlags(cudaDeviceScheduleYield), error);
    for (size_t target = 0; target < CUDA_TARGET_COUNT; target++)
        for (size_t precision = 0; precision < PRECISION_COUNT; precision++)
            ok = ok && load_kernels(cuda_kernel_sets[target][precision], error);
    return ok;
}

static bool set_aside(struct cuda_device *cuda, unsigned threads, struct error *error)
{
    if (!check_start(cudaEventCreateWithFlags(&cuda->gpu.fence, cudaEventDisableTiming), error))
        return false;
    for (size_t i = 0; i < GPU_LOCKS; i++)
        if (!check_start(cudaEventCreateWithFlags(&cuda->gpu.locks[i], cudaEventDisableTiming),
                         error))
            return false;
    for (unsigned i = 0; i < threads && i < MOST_LANES_SET_ASIDE; i++) {
        struct lane *lane = new_lane(cuda, error);
        if (!lane)
            return false;
        put_idle(cuda, lane);
    }
    size_t free_bytes;
    size_t total_bytes;
    if (!check_start(cudaMemGetInfo(&free_bytes, &total_bytes), error))
        return false;
    cuda->device.memory_bytes = free_bytes / 10 * 9; /* the rest is for staging wide rows */
    return true;
}

struct device *cuda_device_open(int index, unsigned threads, device_fault_fn *on_fault,
                                struct error *error)
{
    if (!start_runtime(index, error))
        return NULL;
    struct cuda_device *cuda = malloc(sizeof *cuda);
    if (!cuda) {
        (void)fail_no_memory(error);
        return NULL;
    }
    *cuda = (struct cuda_device){{.name = cuda->name,
                                  .allocate = cuda_allocate,
                                  .release = cuda_release,
                                  .grow = cuda_resize,
                                  .shrink = cuda_resize,
                                  .grows_by_copying = true,
                                  .copy = cuda_copy,
                                  .begin = cuda_begin,
                                  .prepare = lane_prepare,
                                  .start = lane_start,
                                  .finish = lane_finish,
                                  .let_lag = lane_let_lag,
                                  .prepare_copies = lane_prepare_copies,
                                  .copy_rows = lane_copy_rows,
                                  .end = cuda_end,
                                  .pin = cuda_pin,
                                  .unpin = cuda_unpin,
                                  .await_passes = cuda_await_passes,
                                  .measure_memory = cuda_measure_memory,
                                  .close = cuda_close},
                                 {on_fault, .launch_mutex = PTHREAD_MUTEX_INITIALIZER,
                                  .pinned_mutex = PTHREAD_MUTEX_INITIALIZER},
                                 index,
                                 .lanes_mutex = PTHREAD_MUTEX_INITIALIZER};
    snprintf(cuda->name, sizeof cuda->name, "cuda:%d", index);
    if (set_aside(cuda, threads, error))
        return &cuda->device;
    cuda_close(&cuda->device);
    return NULL;
}
