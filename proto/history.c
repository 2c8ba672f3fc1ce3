#include "proto/history.h"

#include <stdio.h>
#include <string.h>

#include "proto/operations.h"

Paramd__History *history_write(struct arena *arena, struct cluster_identity cluster,
                               const struct history *history)
{
    Paramd__History *out = message_new(arena, &paramd__history__descriptor);
    if (!out)
        return NULL;
    out->cluster = (char *)cluster.name;
    out->line = history->line.id;
    out->line_since_us = history->line.since_us;
    out->restored_checkpoint_us = history->rollback.checkpoint_us;
    out->restored_at_us = history->rollback.at_us;
    out->loss_us = history->loss.time_us;
    out->loss_shard = history->loss.shard;
    out->loss_cause = arena_string(arena, history->loss.cause);
    out->seen = arena_copy(arena, history->seen, cluster.shard_count, sizeof *out->seen);
    out->n_seen = cluster.shard_count;
    return out->loss_cause && out->seen ? out : NULL;
}

Paramd__ShardHistory *shard_history_write(struct arena *arena, struct cluster_identity cluster,
                                          const struct shard_history *history)
{
    Paramd__ShardHistory *out = message_new(arena, &paramd__shard_history__descriptor);
    if (!out)
        return NULL;
    out->known = history_write(arena, cluster, &history->known);
    out->runs = arena_copy(arena, history->runs.all, LIMIT_RUNS, sizeof *out->runs);
    out->n_runs = history->runs.count;
    out->incarnation = history->incarnation;
    return out->known && out->runs ? out : NULL;
}

bool history_read(const Paramd__History *message, struct cluster_identity cluster,
                  struct history *out)
{
    if (!message || strcmp(message->cluster, cluster.name) != 0 ||
        message->n_seen != cluster.shard_count)
        return false;
    *out = (struct history){{message->line, message->line_since_us},
                            {message->restored_checkpoint_us, message->restored_at_us},
                            {message->loss_us, message->loss_shard}};
    memcpy(out->seen, message->seen, message->n_seen * sizeof *out->seen);
    return snprintf(out->loss.cause, sizeof out->loss.cause, "%s", message->loss_cause) <=
               LIMIT_LOSS_BYTES &&
           history_is_possible(out);
}

bool shard_history_read(const Paramd__ShardHistory *message, struct cluster_identity cluster,
                        struct shard_history *out)
{
    if (!message || message->n_runs > LIMIT_RUNS ||
        !history_read(message->known, cluster, &out->known))
        return false;
    out->runs.count = message->n_runs;
    for (size_t i = 0; i < message->n_runs; i++)
        out->runs.all[i] = message->runs[i];
    out->incarnation = message->incarnation;
    return true;
}
