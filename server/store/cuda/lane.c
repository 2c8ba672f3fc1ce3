#include "server/store/cuda/lane.h"

#include <stdlib.h>

#include "server/store/cuda/pieces.h"

struct lane *lane_new(struct device *device, struct gpu *gpu)
{
    struct lane *lane = calloc(1, sizeof *lane);
    if (!lane)
        return NULL;
    lane->batch.device = device;
    if (!stage_open(&lane->stages[0], gpu) || !stage_open(&lane->stages[1], gpu) ||
        !gpu_try(gpu, cudaEventCreateWithFlags(&lane->order, cudaEventDisableTiming))) {
        lane_free(lane);
        return NULL;
    }
    pthread_mutex_lock(&gpu->launch_mutex);
    lane->next = gpu->lanes;
    gpu->lanes = lane;
    pthread_mutex_unlock(&gpu->launch_mutex);
    return lane;
}

void lane_free(struct lane *lane)
{
    stage_close(&lane->stages[0]);
    stage_close(&lane->stages[1]);
    if (lane->order)
        gpu_must(lane->stages[0].gpu, cudaEventDestroy(lane->order));
    free(lane);
}

bool lane_prepare(struct batch *batch, struct pass *pass, struct arena *arena, struct error *error)
{
    (void)arena;
    struct stage *stages = ((struct lane *)batch)->stages;
    size_t bytes = piece_least_stage_bytes(pass);
    return (stage_enlarge(&stages[0], bytes) && stage_enlarge(&stages[1], bytes)) ||
           fail_to_stage(2 * bytes, error);
}

static void switch_stages(struct lane *lane)
{
    stage_launch(&lane->stages[lane->filling], lane->order, false);
    lane->filling = !lane->filling;
    stage_collect(&lane->stages[lane->filling]);
}

static void stage_all(struct lane *lane, struct rest rest)
{
    while (rest.done < rest.count)
        if (!piece_stage(&lane->stages[lane->filling], &rest))
            switch_stages(lane);
}

void lane_start(struct batch *batch, const struct pass *pass)
{
    struct lane *lane = (struct lane *)batch;
    if (!pass->update.weights && !pass->gather.weights)
        return;
    stage_all(lane, (struct rest){pass, true, 0, pass->ref_count});
    stage_all(lane, (struct rest){pass, false, 0, pass->has_run ? pass->run_count : 0});
}

void lane_finish(struct batch *batch)
{
    struct lane *lane = (struct lane *)batch;
    if (lane->may_lag && !lane->stages[0].returned && !lane->stages[1].returned) {
        stage_launch(&lane->stages[lane->filling], lane->order, true);
        return;
    }
    switch_stages(lane);
    switch_stages(lane);
}

void lane_let_lag(struct batch *batch)
{
    ((struct lane *)batch)->may_lag = true;
}

void lane_reset(struct lane *lane)
{
    lane_finish(&lane->batch);
    lane->may_lag = false;
    stage_shrink(&lane->stages[0]);
    stage_shrink(&lane->stages[1]);
}
