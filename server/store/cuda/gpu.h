/* What all the threads that use a GPU share. */
#ifndef STORE_CUDA_GPU_H
#define STORE_CUDA_GPU_H

#include <cuda_runtime_api.h>
#include <pthread.h>

#include "server/store/device.h"

struct gpu {
    device_fault_fn *on_fault;

    /*
     * The lock of every `mutex` variable, held on the GPU: kernels that need it wait for this
     * event, and then record it. Their copies do not, so they overlap other requests' kernels.
     */
    cudaEvent_t turn;
    pthread_mutex_t turn_mutex; /* from that wait to that record, both of which return at once */
};

/* Every CUDA call goes through one of these. Only a refusal of memory, in gpu_try, is no fault. */
#define gpu_must(gpu, call) ((void)gpu_check(gpu, call, #call, false))
#define gpu_try(gpu, call) gpu_check(gpu, call, #call, true)

static inline bool gpu_check(const struct gpu *gpu, cudaError_t status, const char *call,
                             bool allocates)
{
    if (status == cudaSuccess || (allocates && status == cudaErrorMemoryAllocation))
        return status == cudaSuccess;
    struct error error;
    error_set(&error, ERROR_INTERNAL, "the GPU failed: %s, in %s", cudaGetErrorString(status),
              call);
    gpu->on_fault(error.message);
    return false;
}

#endif
