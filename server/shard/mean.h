/*
 * The mean of the gradients that a sync step counts. A dense one is worked out and applied a piece
 * at a time. Any other is one push, whose memory was set aside as its gradients were staged, since
 * a step that has been decided must not be refused.
 */
#ifndef SHARD_MEAN_H
#define SHARD_MEAN_H

#include "server/shard/shard.h"

/* The most that each row of a staged item will take in push_mean. */
size_t mean_row_work_bytes(const struct store *store, struct variable *variable, bool has_ids);

/*
 * Makes one push to each variable that the staged items name and that still exists: their sum in
 * the order of their ranks, divided by `workers`. It reorders them, and either all pushes happen or
 * none.
 */
bool push_mean(struct shard *shard, struct staged_item **staged, size_t count, size_t workers,
               const struct applied_step *applied, struct arena *arena, struct error *error);

#endif
