/* What the stand-in's files share. */
#ifndef STANDIN_STANDIN_H
#define STANDIN_STANDIN_H

#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/launch.h"
#include "tests/standin/cuda_runtime_api.h"

#define REQUIRE(condition, fault) \
    ((condition) ? (void)0 : (fprintf(stderr, "CUDA stand-in: %s\n", fault), abort()))

static inline uint64_t number_from(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

enum memory_kind { MEMORY_DEVICE, MEMORY_PINNED };

/* Whether one live allocation of that kind holds all those bytes. */
bool memory_holds(enum memory_kind kind, const void *start, size_t bytes);

struct grid {
    cuda_kernel_fn *kernel;
    const struct cuda_job *jobs;
    uint32_t job_count;
    uint32_t block_count;
};

/* On this thread. Grids of different streams may run at once, as they do on a GPU. */
void grid_run(const struct grid *grid);

/* Runs the 32 threads of a warp, the first of which is `first_thread` in its block. */
void warp_run(const struct grid *grid, uint32_t first_thread);

#endif
