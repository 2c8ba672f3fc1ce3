/*
 * A stand-in for as much of the CUDA runtime as paramd calls, so that its real kernels and its real
 * staging run on a host with no GPU. It shows what they compute, and nothing about their speed.
 *
 * Work on a stream is put off until something waits for it, so a missing wait gives stale results.
 * What the real runtime forbids, or would do slowly, aborts.
 *
 * STANDIN_MEMORY_BYTES   what its one device holds (default 16 GiB)
 * STANDIN_FAILING_WAIT   which cudaStreamSynchronize, from 1, reports a fault
 * STANDIN_HANG_FILE      while that exists, cudaStreamSynchronize does not return
 */
#ifndef STANDIN_CUDA_RUNTIME_API_H
#define STANDIN_CUDA_RUNTIME_API_H

#include <stddef.h>
#include <stdint.h>

#define CUDART_VERSION 0

typedef enum {
    cudaSuccess = 0,
    cudaErrorMemoryAllocation = 2,
    cudaErrorStubLibrary = 34,
    cudaErrorInsufficientDriver = 35,
    cudaErrorNoKernelImageForDevice = 209,
    cudaErrorLaunchFailure = 719
} cudaError_t;

enum cudaMemcpyKind {
    cudaMemcpyHostToDevice = 1,
    cudaMemcpyDeviceToHost,
    cudaMemcpyDeviceToDevice
};
enum { cudaEventDefault = 0, cudaStreamNonBlocking = 1, cudaEventDisableTiming = 2 };
enum { cudaDeviceScheduleYield = 2, cudaHostRegisterDefault = 0 };

typedef struct standin_stream *cudaStream_t; /* there is no default stream */
typedef struct standin_event *cudaEvent_t;

typedef struct {
    unsigned x, y, z;
} dim3;

struct cudaFuncAttributes {
    int maxThreadsPerBlock;
};

/* So a build against this header shows that every call is checked. */
#define CHECKED __attribute__((warn_unused_result)) cudaError_t

const char *cudaGetErrorString(cudaError_t status);
CHECKED cudaGetDeviceCount(int *count);
CHECKED cudaSetDevice(int index);
CHECKED cudaSetDeviceFlags(unsigned flags);

CHECKED cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes);
CHECKED cudaMalloc(void **memory, size_t bytes);
CHECKED cudaFree(void *memory);
CHECKED cudaMallocHost(void **memory, size_t bytes);
CHECKED cudaFreeHost(void *memory);
CHECKED cudaHostRegister(void *memory, size_t bytes, unsigned flags);
CHECKED cudaHostUnregister(void *memory);
CHECKED cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                        cudaStream_t stream);

CHECKED cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
CHECKED cudaStreamDestroy(cudaStream_t stream);
CHECKED cudaStreamSynchronize(cudaStream_t stream);
CHECKED cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);

CHECKED cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
CHECKED cudaEventDestroy(cudaEvent_t event);
CHECKED cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
CHECKED cudaEventSynchronize(cudaEvent_t event);
CHECKED cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end);

CHECKED cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel);
CHECKED cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                         size_t shared_bytes, cudaStream_t stream);

/* Not CUDA's: how many launches there have been, and calls of cudaStreamSynchronize. */
uint64_t standin_launches(void);
uint64_t standin_waits(void);

#endif
