#include "server/replication/pieces.h"

#include <xxhash.h>

#include "server/store/chunk_copy.h"
#include "server/store/keyed/eviction.h"

bool piece_read(struct batch *batch, struct row_chunk *chunk, const uint32_t *rows,
                struct error *error)
{
    if (!batch->device->prepare_copies(batch, chunk->count * chunk->list.row_bytes, error))
        return false;
    struct chunk_copy copy = {batch, chunk};
    if (!chunk->variable->keyed)
        chunk_copy_add_runs(&copy);
    for (size_t i = 0; chunk->variable->keyed && i < chunk->count; i++) {
        const struct key_table *table = &chunk->variable->keyed->table;
        chunk_copy_add(&copy, i, (struct row_span){rows[i], 1});
        ((int64_t *)chunk->columns[chunk->list.keys])[i] = table->entries[rows[i]].key;
        ((uint64_t *)chunk->columns[chunk->list.keys + 1])[i] =
            note_before(0, key_note(table, rows[i]));
    }
    chunk_copy_flush(&copy);
    return true;
}

uint64_t piece_hash(const struct row_chunk *chunk)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < chunk->list.count; i++)
        hash = XXH3_64bits_withSeed(chunk->columns[i],
                                    chunk->count * chunk->list.columns[i].row_bytes, hash);
    return hash;
}

uint64_t variable_hash(struct variable *variable)
{
    const struct keyed *keyed = variable->keyed;
    struct progress progress = variable_progress(variable);
    const uint64_t counts[] = {progress.step, progress.revision, progress.draws,
                               keyed ? keyed->row_count : 0};
    uint64_t hash = XXH3_64bits(counts, sizeof counts);
    hash = XXH3_64bits_withSeed(&progress.carried, sizeof progress.carried, hash);
    hash = XXH3_64bits_withSeed(progress.optimizer.option, sizeof progress.optimizer.option, hash);
    for (size_t i = 0; keyed && i < keyed->admission.bucket_count; i++)
        hash = XXH3_64bits_withSeed(keyed->admission.buckets[i].pushes, BUCKET_KEYS, hash);
    return hash;
}
