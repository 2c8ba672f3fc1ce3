/* Making a store, and its clients coming and going. */
#include <stdlib.h>

#include "server/store/shard.h"
#include "server/store/variable.h"

struct store *store_new(const struct store_config *config)
{
    struct store *store = calloc(1, sizeof *store);
    if (!store)
        return NULL;
    store->config = *config;
    store->memory.device = config->device;
    store->memory.limit_bytes =
        config->memory_limit_bytes ? config->memory_limit_bytes : config->device->memory_bytes;
    store->memory.staged_bytes = &store->staging.bytes;
    store->memory.staged_share_bytes = config->staged_bytes;
    fair_rwlock_init(&store->catalog_lock);
    staging_init(&store->staging);
    store->variables = calloc(LIMIT_VARIABLES, sizeof *store->variables);
    store->sessions = sessions_new(config->client_limit);
    if (!store->variables || !store->sessions) {
        store_free(store);
        return NULL;
    }
    return store;
}

void store_free(struct store *store)
{
    while (store->variables && store->variable_count)
        variable_release(store, store->variables[--store->variable_count]);
    free(store->variables);
    staging_clear(&store->staging);
    sessions_free(store->sessions);
    free(store);
}

struct store_stats store_stats(struct store *store)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    size_t variables = store->variable_count;
    pthread_rwlock_unlock(&store->catalog_lock);
    return (struct store_stats){
        .kernels = store->config.device->name,
        .variables = variables,
        .memory_bytes = store->memory.used_bytes,
        .memory_limit_bytes = store->memory.limit_bytes,
        .rows_pushed = store->rows_pushed,
        .rows_pulled = store->rows_pulled,
        .repeats_dropped = sessions_repeats_dropped(store->sessions),
    };
}

struct session *store_hello(struct store *store, uint64_t client, uint64_t next_sequence,
                            struct error *error)
{
    return session_open(store->sessions, client, next_sequence, error);
}

void store_goodbye(struct store *store, struct session *session, bool closed)
{
    if (closed)
        catalog_expire_holds(store, session_client(session));
    session_close(store->sessions, session);
}
