#include "server/shard/shard.h"

#include <stdlib.h>

#include "server/store/catalog.h"

struct shard *shard_new(const struct store_config *config, size_t client_limit)
{
    struct shard *shard = calloc(1, sizeof *shard);
    if (!shard)
        return NULL;
    staging_init(&shard->staging, &shard->store.memory);
    coordinator_init(&shard->coordinator, config->clock);
    gate_init(&shard->gate);
    pthread_mutex_init(&shard->drops.mutex, NULL);
    pthread_mutex_init(&shard->editing.mutex, NULL);
    pthread_mutex_init(&shard->past.mutex, NULL);
    pthread_mutex_init(&shard->barrier.mutex, NULL);
    shard->past.history.incarnation = shard->gate.incarnation;
    runs_begin(&shard->past.history.runs, 0);
    if (store_init(&shard->store, config) && sessions_init(&shard->sessions, client_limit))
        return shard;
    shard_free(shard);
    return NULL;
}

void shard_free(struct shard *shard)
{
    if (!shard)
        return;
    struct store *store = &shard->store;
    while (store->variable_count)
        catalog_remove(store, store->variables[store->variable_count - 1]);
    coordinator_destroy(&shard->coordinator);
    staging_destroy(&shard->staging);
    sessions_destroy(&shard->sessions);
    store_destroy(store);
    free(shard);
}
