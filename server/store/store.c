#include "server/store/store.h"

#include <stdlib.h>

#include "common/limits.h"
#include "common/locks.h"

bool store_init(struct store *store, const struct store_config *config)
{
    *store = (struct store){*config};
    store_place(store, &config->map, config->shard);
    store->memory.limit_bytes =
        config->memory_limit_bytes ? config->memory_limit_bytes : config->device->memory_bytes;
    store->memory.staged_share_bytes = config->staged_bytes;
    fair_rwlock_init(&store->catalog_lock);
    fair_rwlock_init(&store->jobs.lock);
    pthread_mutex_init(&store->jobs.quota_mutex, NULL);
    return (store->variables = calloc(LIMIT_VARIABLES, sizeof *store->variables)) &&
           (store->jobs.all = calloc(LIMIT_JOBS, sizeof *store->jobs.all));
}

void store_place(struct store *store, const struct cluster_map *map, uint32_t shard)
{
    store->config.map = *map;
    store->config.shard = shard;
    store->partition_count = cluster_map_count(map, shard);
}

void store_destroy(struct store *store)
{
    free(store->jobs.all);
    free(store->variables);
}
