/* Cutting a pass into pieces of whole rows that fit a stage, and turning those into jobs. */
#ifndef STORE_CUDA_PIECES_H
#define STORE_CUDA_PIECES_H

#include "server/store/cuda/stage.h"
#include "server/store/pass.h"

/* The rows of a pass that are not staged yet: of its refs, or else of its run. */
struct rest {
    const struct pass *pass;
    bool of_refs;
    uint64_t done, count;
};

/* Stages as many of them as fit. False if none did. */
bool piece_stage(struct stage *stage, struct rest *rest);

/* A stage of this size has room for a row of the pass, and of those that a whole-tensor push adds.
 */
size_t piece_least_stage_bytes(const struct pass *pass);

#endif
