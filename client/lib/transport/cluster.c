#include "client/lib/transport/cluster.h"

#include <stdlib.h>
#include <string.h>

void cluster_free(struct cluster *cluster)
{
    free(cluster->nodes);
    arena_free(&cluster->arena);
}

struct known_node *cluster_node(struct cluster *cluster, const char *address)
{
    size_t count = cluster->node_count;
    for (size_t i = 0; i < count; i++)
        if (strcmp(cluster->nodes[i].address, address) == 0)
            return &cluster->nodes[i];
    struct known_node *nodes = reallocarray(cluster->nodes, count + 1, sizeof *nodes);
    if (!nodes)
        return NULL;
    cluster->nodes = nodes;
    nodes[count] = (struct known_node){arena_string(&cluster->arena, address), -1};
    return nodes[count].address ? &nodes[cluster->node_count++] : NULL;
}

static bool well_formed(const Paramd__ClusterMap *map)
{
    if (!map || map->n_addresses > LIMIT_SHARDS || map->n_owners != PARTITION_COUNT ||
        map->n_nodes > LIMIT_NODES || map->n_node_shards != map->n_nodes ||
        (map->id && map->n_terms != map->n_addresses))
        return false;
    for (size_t i = 0; i < PARTITION_COUNT; i++)
        if (map->owners[i] >= map->n_addresses)
            return false;
    return true;
}

static bool set_primary(struct cluster *cluster, size_t shard, const char *address)
{
    const struct known_node *node = cluster_node(cluster, address);
    if (node)
        cluster->addresses[shard] = node->address;
    return node;
}

static bool adopt(struct cluster *cluster, const Paramd__ClusterMap *map, struct error *error)
{
    cluster->name = arena_string(&cluster->arena, map->name);
    cluster->addresses = arena_array(&cluster->arena, map->n_addresses, sizeof(char *));
    cluster->terms = arena_zeros(&cluster->arena, map->n_addresses, sizeof *cluster->terms);
    if (!cluster->name || !cluster->addresses || !cluster->terms)
        return fail_no_memory(error);
    for (size_t i = 0; i < map->n_addresses; i++)
        if (!set_primary(cluster, i, map->addresses[i]))
            return fail_no_memory(error);
    cluster->map.epoch = map->epoch;
    cluster->map.shard_count = (uint32_t)map->n_addresses;
    memcpy(cluster->map.owners, map->owners, sizeof cluster->map.owners);
    return true;
}

static bool agrees(const struct cluster *cluster, uint32_t shard, const Paramd__HelloReply *hello,
                   struct error *error)
{
    const Paramd__ClusterMap *map = hello->cluster;
    uint32_t count = cluster->map.shard_count;
    if (strcmp(map->name, cluster->name) != 0)
        return fail(error, ERROR_MISMATCH, "its cluster-name is '%s', not '%s'", map->name,
                    cluster->name);
    if (map->n_addresses != count)
        return fail(error, ERROR_MISMATCH, "its cluster has %zu shards, not %u", map->n_addresses,
                    count);
    if (map->id && cluster->id && map->id != cluster->id)
        return fail(error, ERROR_MISMATCH, "it is in another cluster of the same name");
    for (uint32_t i = 0; count > 1 && !map->id && !cluster->id && i < count; i++)
        if (strcmp(map->addresses[i], cluster->addresses[i]) != 0)
            return fail(error, ERROR_MISMATCH, "its cluster has shard %u at %s, not %s", i,
                        map->addresses[i], cluster->addresses[i]);
    if (shard != ANY_SHARD && !hello->not_primary && hello->shard != shard)
        return fail(error, ERROR_MISMATCH, "it says that it is shard %u", hello->shard);
    return (map->epoch == cluster->map.epoch &&
            memcmp(map->owners, cluster->map.owners, sizeof cluster->map.owners) == 0) ||
           fail(error, ERROR_MISMATCH, "it has another map of partitions");
}

/* False if memory has run out. */
static bool follow_map(struct cluster *cluster, const Paramd__ClusterMap *map)
{
    for (size_t shard = 0; shard < map->n_addresses; shard++) {
        if (cluster->id && map->terms[shard] <= cluster->terms[shard])
            continue;
        if (!set_primary(cluster, shard, map->addresses[shard]))
            return false;
        cluster->terms[shard] = map->terms[shard];
    }
    cluster->id = map->id;
    if (map->stamp == cluster->stamp)
        return true;
    for (size_t i = 0; i < cluster->node_count; i++)
        cluster->nodes[i].is_listed = false;
    for (size_t i = 0; i < map->n_nodes; i++) {
        struct known_node *node = cluster_node(cluster, map->nodes[i]);
        if (!node)
            return false;
        node->is_listed = true;
        node->shard = map->node_shards[i];
    }
    cluster->stamp = map->stamp;
    return true;
}

bool cluster_accept(struct cluster *cluster, uint32_t shard, const Paramd__HelloReply *hello,
                    struct error *error)
{
    const Paramd__ClusterMap *map = hello->cluster;
    if (!well_formed(map))
        return fail(error, ERROR_INTERNAL, "its cluster map is malformed");
    if (!cluster->map.shard_count && !adopt(cluster, map, error))
        return false;
    if (!agrees(cluster, shard, hello, error))
        return fail_within(error, "it disagrees with the shard that was asked first");
    return !map->id || follow_map(cluster, map) || fail_no_memory(error);
}
