/*
 * A stage collects jobs with their input in pinned memory, and sends them off on its own stream:
 * one copy to the GPU, one launch for each kernel, and one copy back. After jobs that return
 * nothing it can take more at once, behind them, and so is waited for only when it is full.
 */
#ifndef STORE_CUDA_STAGE_H
#define STORE_CUDA_STAGE_H

#include "kernels/cuda/launch.h"
#include "server/store/cuda/gpu.h"

enum {
    STAGE_BYTES = 2 << 20, /* any chunk from libparamd, with its refs */
    STAGE_JOBS = 512,
    STAGE_ALIGNMENT = 128 /* of all that it holds */
};

/* The same bytes, on the host or the GPU. */
struct mirror {
    char *host;
    char *device;
    size_t bytes;
};

struct staged_job {
    struct cuda_job job;
    cuda_kernel_fn *kernel;
    const void *variable; /* its jobs run in the order that they were added */
    unsigned locks;       /* a bit for each that it takes: see struct gpu */

    /* For the caller: the output, or the dry run's sums added up. */
    void *output;
    size_t output_bytes;
    double *step_squares;
    const char *returned; /* on the host */

    unsigned wave; /* how many jobs on its variable come before it */
};

struct stage {
    struct gpu *gpu;
    cudaStream_t stream;
    struct mirror own;
    struct mirror memory; /* `own`, or for the time being a larger one */
    size_t sent;          /* from the front of that */
    size_t copied;        /* of those, which are on their way */
    size_t returned;      /* from its back */
    bool in_flight;
    size_t job_count;
    struct staged_job jobs[STAGE_JOBS];
};

/* These two are false if memory has run out. Close the stage even then. */
bool stage_open(struct stage *stage, struct gpu *gpu);
bool stage_enlarge(struct stage *stage, size_t bytes);
void stage_shrink(struct stage *stage);
void stage_close(struct stage *stage);

/* The bytes left for data if `jobs` more are added. */
size_t stage_free_bytes(const struct stage *stage, size_t jobs);

/* Space for what goes to the GPU, and for what comes back. */
struct mirror stage_send(struct stage *stage, size_t bytes);
struct mirror stage_return(struct stage *stage, size_t bytes);

/* Gives where these bytes will be on the GPU. Large ones in pinned memory go from where they are.
 */
void *stage_send_from(struct stage *stage, const void *from, size_t bytes);

void stage_add(struct stage *stage, const struct staged_job *job);

/* Its kernels wait for `order`, and record it. If they lag, they record the fence too. */
void stage_launch(struct stage *stage, cudaEvent_t order, bool lags);

/* Waits for it if it was launched, and hands out its results. It is then empty. */
void stage_collect(struct stage *stage);

#endif
