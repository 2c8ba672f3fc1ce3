#include "client/lib/transport/witness.h"

bool witness_hear(struct witness *witness, struct cluster *cluster, uint32_t shard,
                  const Paramd__ShardHistory *message)
{
    struct shard_history said;
    if (!shard_history_read(message, cluster_identity(cluster), &said))
        return false;
    history_merge(&witness->known, &said.known);
    witness->version++;
    if (!witness->shards)
        witness->shards =
            arena_zeros(&cluster->arena, cluster->map.shard_count, sizeof *witness->shards);
    if (shard == SEED_SHARD || !witness->shards)
        return false;
    struct shard_history *before = &witness->shards[shard];
    bool is_behind = !runs_have(&said.runs, runs_latest(&before->runs));
    /* What this run has been told and has ignored, as from a reader, is not worth repeating. */
    if (runs_latest(&said.runs) == runs_latest(&before->runs) &&
        said.incarnation == before->incarnation)
        history_merge(&said.known, &before->known);
    *before = said;
    return is_behind;
}

void witness_note_request(struct witness *witness, enum operation_id operation)
{
    bool changes = operations[operation].changes || operation == OPERATION_COMMIT ||
                   operation == OPERATION_APPLY;
    witness->version += changes && !witness->changes_state;
    witness->changes_state |= changes;
}

/* It never vouches for a run that lacks one which was seen before, so the shard hears of that. */
static void vouch(const struct shard_history *shard, struct line line, int64_t *seen)
{
    if (shard->runs.count && shard->known.line.id == line.id && runs_have(&shard->runs, *seen))
        *seen = runs_latest(&shard->runs);
}

Paramd__History *witness_tell(struct witness *witness, const struct cluster *cluster,
                              uint32_t shard, bool only_news, struct arena *arena)
{
    if (!witness->shards || (only_news && !witness->shards[shard].runs.count))
        return NULL;
    struct history told = witness->known;
    if (!witness->changes_state)
        told.loss = (struct loss){0};
    for (uint32_t each = 0; each < cluster->map.shard_count; each++)
        if (witness->changes_state || (each == shard && !only_news))
            vouch(&witness->shards[each], told.line, &told.seen[each]);
    if (only_news && !history_merge(&witness->shards[shard].known, &told))
        return NULL;
    return history_write(arena, cluster_identity(cluster), &told);
}
