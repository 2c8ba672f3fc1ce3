#include "server/shard/importing.h"

#include "server/shard/commit.h"

bool shard_reserve_keys(struct shard *shard, struct variable *variable, uint64_t new_keys,
                        struct error *error)
{
    pthread_rwlock_wrlock(&variable->turn);
    bool ok = rows_reserve_keys(&shard->store, variable, new_keys, error);
    pthread_rwlock_unlock(&variable->turn);
    return ok;
}

bool shard_import(struct shard *shard, struct row_chunk *chunk, const uint64_t *now,
                  struct error *error)
{
    struct device *device = shard->store.config.device;
    struct batch *batch = device->begin(device, error);
    if (!batch)
        return false;
    pthread_rwlock_wrlock(&chunk->variable->turn);
    struct row_import import;
    bool ok = rows_prepare_import(&shard->store, batch, chunk, &import, error);
    if (now)
        import.now = *now;
    if (ok)
        shard_commit(shard, &(struct record){RECORD_ROWS, .rows = &import});
    device->end(batch);
    pthread_rwlock_unlock(&chunk->variable->turn);
    return ok;
}
