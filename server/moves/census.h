/* What a shard tells the planner of itself, as messages in the arena. False without memory. */
#ifndef MOVES_CENSUS_H
#define MOVES_CENSUS_H

#include "proto/operations.h"
#include "server/shard/shard.h"

/* With the gate shut: its clients' latest calls, its groups' steps and its history. */
bool census_take(struct shard *shard, const char *cluster_name, struct arena *arena,
                 Paramd__MoveReply *reply);

/* With the gate. */
bool census_weigh(struct shard *shard, struct arena *arena, Paramd__Weight **out);

/* On shard 0, behind the barrier: takes over the resend windows of a shard that is to be removed.
 */
bool census_inherit(struct shard *shard, const Paramd__MoveReply *census, uint32_t from,
                    uint64_t life, struct error *error);

#endif
