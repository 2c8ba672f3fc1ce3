/* The histories of common/history.h, to and from their messages. */
#ifndef PROTO_HISTORY_H
#define PROTO_HISTORY_H

#include "common/arena.h"
#include "common/history.h"
#include "proto/paramd.pb-c.h"

/* Which cluster a history is about. A resized one is told nothing by its earlier clients. */
struct cluster_identity {
    const char *name;
    uint32_t shard_count;
};

/* Both give NULL if memory has run out. */
Paramd__History *history_write(struct arena *arena, struct cluster_identity cluster,
                               const struct history *history);
Paramd__ShardHistory *shard_history_write(struct arena *arena, struct cluster_identity cluster,
                                          const struct shard_history *history);

/* False if the message is NULL, is about another cluster, or holds what none could. */
bool history_read(const Paramd__History *message, struct cluster_identity cluster,
                  struct history *out);
bool shard_history_read(const Paramd__ShardHistory *message, struct cluster_identity cluster,
                        struct shard_history *out);

#endif
