/*
 * A batch on a GPU. Its two stages take turns: while one is copied and run, the host fills the
 * other, so a large request overlaps its own copies and kernels.
 */
#ifndef STORE_CUDA_LANE_H
#define STORE_CUDA_LANE_H

#include "server/store/cuda/stage.h"

struct lane {
    struct batch batch;
    struct lane *next; /* of the GPU's */
    struct lane *next_idle;
    cudaEvent_t order; /* keeps the two stages' kernels in sequence */
    unsigned filling;
    bool may_lag;
    struct stage stages[2];
};

/* NULL if memory has run out. It lasts until the device is closed. */
struct lane *lane_new(struct device *device, struct gpu *gpu);
void lane_free(struct lane *lane);

/* As in struct device. */
bool lane_prepare(struct batch *batch, struct pass *pass, struct arena *arena, struct error *error);
void lane_start(struct batch *batch, const struct pass *pass);
void lane_finish(struct batch *batch);
void lane_let_lag(struct batch *batch);
bool lane_prepare_copies(struct batch *batch, size_t bytes, struct error *error);
void lane_copy_rows(struct batch *batch, const struct row_copy *copy);

static inline bool fail_to_stage(size_t bytes, struct error *error)
{
    return fail(error, ERROR_EXHAUSTED,
                "the device is out of memory: it refused %zu bytes to stage such wide rows", bytes);
}

/* Finishes, and gives back what was prepared. */
void lane_reset(struct lane *lane);

#endif
