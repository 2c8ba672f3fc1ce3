#include "tests/gpu/card.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/inputs.h"
#include "tests/bench/samples.h"
#include "tests/gpu/plan.h"
#include "tests/support/process.h"

#define REQUIRE(call) require(call, #call)

enum { PINNED_BYTES = 16 << 20 };

static cudaStream_t stream;
static void *pinned;

static void require(cudaError_t code, const char *call)
{
    if (code != cudaSuccess)
        die("%s: %s", call, cudaGetErrorString(code));
}

void card_open(int index)
{
    REQUIRE(cudaSetDevice(index));
    REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    REQUIRE(cudaMallocHost(&pinned, PINNED_BYTES));
}

void card_close(void)
{
    REQUIRE(cudaFreeHost(pinned));
    REQUIRE(cudaStreamDestroy(stream));
}

static void copy_and_wait(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind)
{
    REQUIRE(cudaMemcpyAsync(to, from, bytes, kind, stream));
    REQUIRE(cudaStreamSynchronize(stream));
}

static size_t piece_of(size_t bytes)
{
    return bytes < PINNED_BYTES ? bytes : PINNED_BYTES;
}

void *card_allocate(const void *contents, size_t bytes)
{
    void *memory;
    REQUIRE(cudaMalloc(&memory, bytes));
    memset(pinned, 0, piece_of(bytes));
    for (size_t done = 0; done < bytes; done += PINNED_BYTES) {
        size_t piece = piece_of(bytes - done);
        if (contents)
            memcpy(pinned, (const char *)contents + done, piece);
        copy_and_wait((char *)memory + done, pinned, piece, cudaMemcpyHostToDevice);
    }
    return memory;
}

void card_free(const void *memory)
{
    if (memory)
        REQUIRE(cudaFree((void *)memory));
}

bool card_holds(const void *memory, const void *expected, size_t bytes)
{
    if (bytes > PINNED_BYTES)
        die("cannot compare %zu bytes at once", bytes);
    copy_and_wait(pinned, memory, bytes, cudaMemcpyDeviceToHost);
    return memcmp(pinned, expected, bytes) == 0;
}

void card_copy(void *to, const void *from, size_t bytes)
{
    REQUIRE(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream));
}

void card_upload(void *to, size_t bytes)
{
    for (size_t done = 0; done < bytes; done += PINNED_BYTES)
        REQUIRE(cudaMemcpyAsync((char *)to + done, pinned, piece_of(bytes - done),
                                cudaMemcpyHostToDevice, stream));
}

void card_launch(cuda_kernel_fn *kernel, const struct cuda_job *job, uint32_t blocks)
{
    uint32_t job_count = 1;
    void *arguments[] = {&job, &job_count};
    dim3 grid = {blocks, 1, 1};
    dim3 block = {CUDA_BLOCK_THREADS, 1, 1};
    REQUIRE(cudaLaunchKernel((const void *)kernel, grid, block, arguments, 0, stream));
}

double card_time_steps(queue_step_fn *queue_step, const void *context)
{
    size_t steps = plan.warm_up_steps + plan.timed_steps;
    cudaEvent_t *marks = allocate(steps + 1, sizeof(cudaEvent_t));
    for (size_t i = 0; i <= steps; i++)
        REQUIRE(cudaEventCreateWithFlags(&marks[i], cudaEventDefault));
    REQUIRE(cudaEventRecord(marks[0], stream));
    for (size_t step = 0; step < steps; step++) {
        queue_step(context, step);
        REQUIRE(cudaEventRecord(marks[step + 1], stream));
    }
    REQUIRE(cudaStreamSynchronize(stream));

    struct samples samples = {0};
    for (size_t step = plan.warm_up_steps; step < steps; step++) {
        float milliseconds;
        REQUIRE(cudaEventElapsedTime(&milliseconds, marks[step], marks[step + 1]));
        samples_add(&samples, milliseconds / 1e3);
    }
    for (size_t i = 0; i <= steps; i++)
        REQUIRE(cudaEventDestroy(marks[i]));
    free(marks);
    return samples_finish(&samples).median_us / 1e6;
}
