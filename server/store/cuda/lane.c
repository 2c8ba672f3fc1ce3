#include "server/store/cuda/lane.h"

#include <stdlib.h>

#include "server/store/cuda/pieces.h"

struct lane *lane_new(struct device *device, struct gpu *gpu)
{
    struct lane *lane = calloc(1, sizeof *lane);
    if (!lane)
        return NULL;
    lane->batch.device = device;
    if (stage_open(&lane->stages[0], gpu) && stage_open(&lane->stages[1], gpu) &&
        gpu_try(gpu, cudaEventCreateWithFlags(&lane->order, cudaEventDisableTiming)))
        return lane;
    lane_free(lane);
    return NULL;
}

void lane_free(struct lane *lane)
{
    if (lane->order)
        gpu_must(lane->stages[0].gpu, cudaEventDestroy(lane->order));
    stage_close(&lane->stages[0]);
    stage_close(&lane->stages[1]);
    free(lane);
}

bool lane_prepare(struct batch *batch, struct pass *pass, struct arena *arena, struct error *error)
{
    (void)arena;
    struct stage *stages = ((struct lane *)batch)->stages;
    size_t bytes = piece_least_stage_bytes(pass);
    return (stage_enlarge(&stages[0], bytes) && stage_enlarge(&stages[1], bytes)) ||
           fail(error, ERROR_EXHAUSTED,
                "the device is out of memory: it refused %zu bytes to stage such wide rows",
                2 * bytes);
}

static void switch_stages(struct lane *lane)
{
    stage_launch(&lane->stages[lane->filling], lane->order);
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
    switch_stages(lane);
    switch_stages(lane);
}

void lane_reset(struct lane *lane)
{
    lane_finish(&lane->batch);
    stage_shrink(&lane->stages[0]);
    stage_shrink(&lane->stages[1]);
}
