/* A shard's part in a synchronous step: it stages each worker's gradient, and then applies their
 * mean. */
#ifndef SHARD_SYNC_H
#define SHARD_SYNC_H

#include "server/shard/shard.h"

/* Checks a push as any other, and keeps all of it or none. */
bool shard_stage(struct shard *shard, struct data_request *request, struct gradient_tag tag,
                 struct error *error);

/*
 * Pushes the mean of the gradients that the step counts, unless it has already. ERROR_ABORTED means
 * that the step is over, but lacked one of them.
 */
bool shard_apply_step(struct shard *shard, const struct step_decision *decision,
                      const struct origin *caller, struct arena *arena, struct error *error);

/* For a shutdown save's items and markers. They were acknowledged, so no limit refuses them. */
bool shard_adopt_staged(struct shard *shard, struct data_request *request, struct gradient_tag tag,
                        struct error *error);
bool shard_adopt_lost(struct shard *shard, struct gradient_tag tag, struct error *error);

/* For a restore. Each group's latest applied step stays. */
void shard_discard_staged(struct shard *shard);

/* Whether any group may have a gradient staged for that variable. */
bool shard_has_staged(struct shard *shard, uint64_t serial);

#endif
