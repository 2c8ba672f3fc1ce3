/*
 * What a client knows of its cluster: the name, the shards' addresses and the map of partitions. It
 * is filled in while the client connects and never changes, so any thread may then read it.
 */
#ifndef LIB_CLUSTER_H
#define LIB_CLUSTER_H

#include "common/error.h"
#include "common/placement.h"
#include "proto/history.h"
#include "proto/operations.h"

/* Stands for the address that the user gave, whose shard is not known yet. */
#define SEED_SHARD UINT32_MAX

struct cluster {
    struct arena arena;
    const char *name;
    const char **addresses;
    struct cluster_map map; /* shard_count is 0 until the seed has answered */
};

static inline struct cluster_identity cluster_identity(const struct cluster *cluster)
{
    return (struct cluster_identity){cluster->name, cluster->map.shard_count};
}

/* Adopts the seed's view of the cluster, or checks that a shard's agrees with it. */
bool cluster_accept(struct cluster *cluster, uint32_t shard, const Paramd__HelloReply *hello,
                    struct error *error);

#endif
