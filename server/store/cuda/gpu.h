/* What all the threads that use a GPU share. */
#ifndef STORE_CUDA_GPU_H
#define STORE_CUDA_GPU_H

#include <cuda_runtime_api.h>
#include <pthread.h>

#include "server/store/device.h"

enum { GPU_LOCKS = 8 };

struct gpu {
    device_fault_fn *on_fault;

    /*
     * The locks of the variables, each of which falls on one. They are held on the GPU: kernels
     * wait for the event, and then record it. Their copies do not, so they overlap other kernels.
     */
    cudaEvent_t locks[GPU_LOCKS];

    /*
     * All kernels wait for this. Those that the host does not wait for record it, and so does a
     * copy of rows, which has first waited for every lane's kernels.
     */
    cudaEvent_t fence;
    struct lane *lanes;

    pthread_mutex_t launch_mutex; /* from such waits to their records, which all return at once */

    pthread_mutex_t pinned_mutex;
    struct pinned_range *pinned;
};

/* Only a refusal of memory, in gpu_try, is no fault. */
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
