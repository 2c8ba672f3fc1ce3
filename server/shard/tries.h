/*
 * A worker may try a sync step several times, each time with a new gradient. The tries can arrive
 * in any order, and only the step's decision says which counts. So a shard keeps them all while it
 * has the memory. One that must go leaves a marker, and a step that counts it then says so.
 *
 * All of this needs the group's mutex.
 */
#ifndef SHARD_TRIES_H
#define SHARD_TRIES_H

#include "server/shard/shard.h"

/* For a push whose memory is already counted. It fails if the push cannot be kept. */
bool tries_make_way(struct shard *shard, struct staged_group *group, struct gradient_tag coming,
                    struct arena *arena, struct error *error);

/* Leaves only a marker of a gradient. */
bool tries_lose(struct shard *shard, struct staged_group *group, struct gradient_tag tag,
                struct error *error);

/* Drops the markers of that step's gradients that did not count. */
void tries_settle(struct shard *shard, struct staged_group *group,
                  const struct step_decision *decision);

/*
 * Fails if a step that has been applied lacked a gradient, and the caller must hear of it. A client
 * with an id hears once, since it has to deliver the same decision again in order to catch up.
 */
bool tries_check_none_lost(struct shard *shard, struct staged_group *group, uint64_t step,
                           const struct origin *caller, bool has_applied_it, struct error *error);

/* Its place among those that the decision counts, or their number if it is not there. */
size_t decision_place(const struct step_decision *decision, struct gradient_tag tag);

#endif
