/*
 * The store holds one shard's variables. It knows nothing of clients, groups or gRPC.
 *
 * Any thread may read it. What changes it is called only by shard/commit.c, once a change has been
 * decided and given its memory, and cannot fail.
 */
#ifndef STORE_STORE_H
#define STORE_STORE_H

#include <pthread.h>

#include "common/placement.h"
#include "server/store/jobs.h"
#include "server/store/memory.h"

struct store_config {
    struct cluster_map map;
    uint32_t shard;
    struct device *device;       /* outlives the store */
    uint64_t memory_limit_bytes; /* 0 leaves it to the device */
    double (*clock)(void);       /* seconds */
    uint64_t staged_bytes;       /* that gradients may take before they count against the limit */
    size_t overhead_bytes;       /* that each variable counts for, besides its rows */
};

struct store {
    struct store_config config;
    struct memory_budget memory;
    atomic_size_t keyed_variables;
    struct job_table jobs; /* its locks come before the catalog's */

    /* These and the map change only while no request is running. See moving.h. */
    uint32_t partition_count; /* that this shard owns */
    atomic_bool is_moving;
    bool gives_rows;
    struct cluster_map next_map;
    atomic_bool is_untidy;        /* some variable may keep memory for rows that it does not have */
    atomic_bool has_kept_waiting; /* somebody has met a variable with a sole user */

    atomic_bool may_have_edits; /* that are pending. It is cleared under the editing mutex */

    pthread_rwlock_t catalog_lock; /* guards the rest, and each variable's `hold` */
    struct variable **variables;   /* by name */
    size_t variable_count;
    uint64_t last_serial;
    bool has_renamed; /* some variable may have a former name */
};

/* False if memory has run out. */
bool store_init(struct store *store, const struct store_config *config);

/* Its variables must suit that already. */
void store_place(struct store *store, const struct cluster_map *map, uint32_t shard);

/* It must have no variables left. */
void store_destroy(struct store *store);

/* Whether this shard owns the row or key `id` of a variable with that placement. */
static inline bool store_owns(const struct store *store, struct placement placement, uint64_t id)
{
    return placement_shard(placement, &store->config.map, id) == store->config.shard;
}

/* One that is being added has no place in the map until the switch. */
static inline bool store_is_in_map(const struct store *store)
{
    return store->config.shard < store->config.map.shard_count;
}

#endif
