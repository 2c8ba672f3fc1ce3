/* Who is what in a managed cluster, and whether it is settled, judged from a survey. */
#ifndef LIB_NODES_H
#define LIB_NODES_H

#include "client/lib/api/client.h"

#define ETCD_REMEDY "Bring etcd back. If it was wiped or restored, run `paramctl rebuild`."

/* As paramd_nodes, with all that the listing points to in the arena. */
enum paramd_code nodes_list(paramd_client *client, struct deadline deadline, struct arena *arena,
                            struct paramd_node_listing *listing, struct paramd_error *error);

/* NULL gives NULL. False if memory has run out. */
bool replication_read(const Paramd__Replication *given, struct arena *arena,
                      const struct paramd_replication **out);

/* Or NULL. */
const struct paramd_node *nodes_find(const struct paramd_node_listing *listing,
                                     const char *address);

/* The first of the shard's nodes that has the role, or NULL. */
const struct paramd_node *nodes_find_role(const struct paramd_node_listing *listing, size_t shard,
                                          enum paramd_role role);

/* Neither a primary nor a standby of that shard, which serves, answers. */
bool nodes_is_lost(const struct paramd_node_listing *listing, size_t shard);

/* The cluster has yet to switch to the number of shards that is wanted. */
static inline bool nodes_is_moving(const struct paramd_node_listing *listing)
{
    return listing->wanted_shards != listing->shard_count;
}

/* For the shards and standbys that are wanted. */
static inline size_t nodes_count_needed(const struct paramd_node_listing *listing)
{
    return listing->wanted_shards * (1 + (size_t)listing->standbys);
}

/* Those that answer and are not draining: all, or only the spares. */
size_t nodes_count_usable(const struct paramd_node_listing *listing, bool only_spares);

#endif
