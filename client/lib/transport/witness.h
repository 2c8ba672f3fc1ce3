/*
 * What a client has seen of its cluster's history, which it passes on in Hello. That is how a shard
 * learns that it has come back behind where another saw it. Every function needs the engine's
 * mutex.
 */
#ifndef LIB_WITNESS_H
#define LIB_WITNESS_H

#include "client/lib/transport/cluster.h"

struct witness {
    struct history known;          /* all that the shards have said */
    struct shard_history *shards;  /* by shard: its latest answer */
    const struct cluster_map *map; /* that those go by */

    /*
     * Only a client that changes things vouches for the shards' runs, or spreads a loss. Until one
     * has, a shard that was started from the wrong directory can simply be started again.
     */
    bool changes_state;
    unsigned version; /* rises whenever there may be news for some shard */
};

/* Takes in a reply to Hello. Returns whether the shard lacks a run that it had reported before. */
bool witness_hear(struct witness *witness, struct cluster *cluster, uint32_t shard,
                  const Paramd__ShardHistory *message);

void witness_note_request(struct witness *witness, enum operation_id operation);

/* For a Hello. NULL if there is nothing to say, or with `only_news` nothing that the shard lacks.
 */
Paramd__History *witness_tell(struct witness *witness, const struct cluster *cluster,
                              uint32_t shard, bool only_news, struct arena *arena);

#endif
