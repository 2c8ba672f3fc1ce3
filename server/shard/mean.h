/* The mean of the gradients that a sync step counts. */
#ifndef SHARD_MEAN_H
#define SHARD_MEAN_H

#include "server/shard/shard.h"

/*
 * Makes one push to each variable that the staged items name and that still exists: their sum in
 * the order of their ranks, divided by `workers`. It reorders them, and either all pushes happen or
 * none.
 */
bool push_mean(struct shard *shard, struct staged_item **staged, size_t count, size_t workers,
               const struct applied_step *applied, struct arena *arena, struct error *error);

#endif
