/*
 * What a client knows of its cluster. The name is filled in while it connects and never changes, so
 * any thread may then read it, and the atomic members too. The rest needs the engine's mutex.
 */
#ifndef LIB_CLUSTER_H
#define LIB_CLUSTER_H

#include "common/error.h"
#include "common/limits.h"
#include "common/placement.h"
#include "proto/history.h"
#include "proto/operations.h"

/* A message goes to a shard, or to FIRST_NODE plus a node's index. A node's link has ANY_SHARD. */
enum { FIRST_NODE = LIMIT_SHARDS };
#define ANY_SHARD UINT32_MAX

/* A daemon that the user or a map has named. Its address lasts as long as the cluster. */
struct known_node {
    const char *address;
    int shard;               /* that it has a copy of, or -1 */
    bool is_seed, is_listed; /* by the user, and by the latest map */
    struct link *link;       /* NULL until it is first called */
};

struct cluster {
    struct arena arena;
    const char *name;
    /* Each epoch's lasts as long as the cluster. It has no shards until a seed has answered. */
    const struct cluster_map *_Atomic map;
    const char *_Atomic addresses[LIMIT_SHARDS]; /* of the primaries; empty if there is none yet */
    _Atomic uint64_t id;                         /* 0 for a static cluster */

    uint64_t terms[LIMIT_SHARDS], lives[LIMIT_SHARDS], recovered[LIMIT_SHARDS];
    uint64_t stamp; /* of the latest list of nodes */
    struct known_node *nodes;
    size_t node_count;
};

static inline struct cluster_identity cluster_identity(const struct cluster *cluster)
{
    return (struct cluster_identity){cluster->name, cluster->map->shard_count};
}

void cluster_init(struct cluster *cluster);
void cluster_free(struct cluster *cluster);

/* It is added if it is new, which may move the others. NULL if memory has run out. */
struct known_node *cluster_node(struct cluster *cluster, const char *address);

/*
 * Adopts the first map, and checks that later ones agree with it. From those of a managed cluster
 * it takes each later epoch, and each primary whose term is newer, and so never goes back.
 */
bool cluster_accept(struct cluster *cluster, uint32_t shard, const Paramd__HelloReply *hello,
                    struct error *error);

#endif
