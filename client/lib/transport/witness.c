#include "client/lib/transport/witness.h"

bool witness_hear(struct witness *witness, struct cluster *cluster, uint32_t shard,
                  const Paramd__ShardHistory *message)
{
    struct shard_history said;
    if (!shard_history_read(message, cluster_identity(cluster), &said))
        return false;
    history_merge(&witness->known, &said.known);
    if (!witness->shards || witness->map != cluster->map)
        witness->shards =
            arena_zeros(&cluster->arena, cluster->map->shard_count, sizeof *witness->shards);
    witness->map = cluster->map;
    if (shard >= cluster->map->shard_count || !witness->shards)
        return false;
    struct shard_history *before = &witness->shards[shard];
    int64_t run = runs_latest(&before->runs);
    /* A shard that ignores what it is told, as from a reader, is therefore not told again. */
    witness->version +=
        history_merge(&before->known, &said.known) || run != runs_latest(&said.runs);
    *before = said;
    return !runs_have(&said.runs, run);
}

void witness_note_request(struct witness *witness, enum operation_id operation)
{
    bool changes = operations[operation].changes || operation == OPERATION_COMMIT ||
                   operation == OPERATION_APPLY;
    witness->version += changes && !witness->changes_state;
    witness->changes_state |= changes;
}

static bool is_on_line(const struct witness *witness, uint32_t shard)
{
    const struct shard_history *said = &witness->shards[shard];
    return said->runs.count && said->known.line.id == witness->known.line.id;
}

/* The run of `shard` that `by` has said that it saw, or 0. */
static int64_t seen_by(const struct witness *witness, uint32_t by, uint32_t shard)
{
    return is_on_line(witness, by) ? witness->shards[by].known.seen[shard] : 0;
}

/* A run that some shard has seen, and that this one did not list; or 0. */
static int64_t find_lacking(const struct witness *witness, uint32_t count, uint32_t shard)
{
    for (uint32_t by = 0; by < count; by++)
        if (!runs_have(&witness->shards[shard].runs, seen_by(witness, by, shard)))
            return seen_by(witness, by, shard);
    return 0;
}

Paramd__History *witness_tell(struct witness *witness, const struct cluster *cluster,
                              uint32_t shard, bool only_news, struct arena *arena)
{
    if (!witness->shards || witness->map != cluster->map ||
        (only_news && !witness->shards[shard].runs.count))
        return NULL;
    const struct shard_history *hearer = &witness->shards[shard];
    uint32_t count = cluster->map->shard_count;
    struct history told = {witness->known.line, witness->known.rollback};
    int64_t replaces[LIMIT_SHARDS] = {0};
    if (witness->changes_state)
        told.loss = witness->known.loss;
    /* It vouches only for a run that has the one which the hearer saw, so that is never forgotten.
     */
    for (uint32_t each = 0; witness->changes_state && each < count; each++) {
        const struct runs *runs = &witness->shards[each].runs;
        replaces[each] = seen_by(witness, shard, each);
        if (each != shard && is_on_line(witness, each) && runs_have(runs, replaces[each]))
            told.seen[each] = runs_latest(runs);
    }
    struct history would_know = hearer->known;
    bool has_news = history_merge(&would_know, &told);
    if (only_news)
        told.seen[shard] = find_lacking(witness, count, shard);
    else
        told.seen[shard] =
            is_on_line(witness, shard) ? runs_latest(&hearer->runs) : witness->known.seen[shard];
    if (only_news && !has_news && (!told.seen[shard] || hearer->known.loss.time_us))
        return NULL;
    Paramd__History *message = history_write(arena, cluster_identity(cluster), &told);
    if (message && (message->replaces = arena_copy(arena, replaces, count, sizeof *replaces)))
        message->n_replaces = count;
    return message;
}
