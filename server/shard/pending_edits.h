/* What other work needs to know of a shard's pending edits. See edits.h. */
#ifndef SHARD_PENDING_EDITS_H
#define SHARD_PENDING_EDITS_H

#include "common/job.h"
#include "server/shard/shard.h"

/* All but the last of these need the gate and the editing mutex. */

/* Whether a token with that scope, or with NULL any token, covers all of that edit's names. */
bool shard_edit_is_within(struct shard *shard, uint64_t id, const struct job_scope *scope);

/* An edit of that job, or with "" of any, that this shard has applied and has not ended; or 0. */
uint64_t shard_half_made_edit(struct shard *shard, const char *job);

/* Whether a renaming is about to take or give that name, or with NULL some name in that job. */
bool shard_is_renaming(struct shard *shard, const char *name, const char *job);

/* The abandoned edit with the next id above `after`, going round; or 0. */
uint64_t shard_abandoned_edit(struct shard *shard, uint64_t after);

/* A restore that is loading that edit's variables has heard from its client. */
void shard_keep_edit(struct shard *shard, uint64_t id, double seconds);

#endif
