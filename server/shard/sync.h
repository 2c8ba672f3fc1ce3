/* A shard's part in a synchronous step: it stages each worker's gradient, and then applies their
 * mean. */
#ifndef SHARD_SYNC_H
#define SHARD_SYNC_H

#include "server/shard/shard.h"

/* Checks a push as any other, and keeps all of it or none. */
bool shard_stage(struct shard *shard, struct data_request *request, struct gradient_tag tag,
                 struct error *error);

/* Pushes the mean of the gradients that the step counts, unless it has already. */
bool shard_apply_step(struct shard *shard, const struct step_decision *decision,
                      struct arena *arena, struct error *error);

/* For a restore. Each group's latest applied step stays. */
void shard_discard_staged(struct shard *shard);

#endif
