#include "client/lib/transport/cluster.h"

#include <stdlib.h>
#include <string.h>

void cluster_init(struct cluster *cluster)
{
    static const struct cluster_map none;
    cluster->map = &none;
}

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
        (map->id && (map->n_terms != map->n_addresses || map->n_lives != map->n_addresses)))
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

/* False if memory has run out. A shard that was removed and added again is another one. */
static bool adopt(struct cluster *cluster, const Paramd__ClusterMap *given)
{
    struct cluster_map *map = arena_array(&cluster->arena, 1, sizeof *map);
    if (!map || !(cluster->name || (cluster->name = arena_string(&cluster->arena, given->name))))
        return false;
    for (size_t shard = 0; shard < given->n_addresses; shard++) {
        uint64_t life = given->id ? given->lives[shard] : 0;
        if (shard < cluster->map->shard_count && life == cluster->lives[shard])
            continue;
        if (!set_primary(cluster, shard, given->addresses[shard]))
            return false;
        cluster->lives[shard] = life;
        cluster->terms[shard] = 0;
    }
    map->epoch = given->epoch;
    map->shard_count = (uint32_t)given->n_addresses;
    memcpy(map->owners, given->owners, sizeof map->owners);
    cluster->map = map;
    return true;
}

static bool agrees(const struct cluster *cluster, uint32_t shard, const Paramd__HelloReply *hello,
                   struct error *error)
{
    const Paramd__ClusterMap *map = hello->cluster;
    uint32_t count = cluster->map->shard_count;
    if (strcmp(map->name, cluster->name) != 0)
        return fail(error, ERROR_MISMATCH, "its cluster-name is '%s', not '%s'", map->name,
                    cluster->name);
    bool has_moved = map->id && map->epoch != cluster->map->epoch;
    if (map->n_addresses != count && !has_moved)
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
    return has_moved ||
           (map->epoch == cluster->map->epoch &&
            memcmp(map->owners, cluster->map->owners, sizeof cluster->map->owners) == 0) ||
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
    for (size_t shard = 0; shard < map->n_recovered && shard < LIMIT_SHARDS; shard++)
        if (cluster->recovered[shard] < map->recovered[shard])
            cluster->recovered[shard] = map->recovered[shard];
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
    if (!cluster->map->shard_count && !adopt(cluster, map))
        return fail_no_memory(error);
    if (!agrees(cluster, shard, hello, error))
        return fail_within(error, "it disagrees with the shard that was asked first");
    if (!map->id || map->epoch < cluster->map->epoch)
        return true;
    return ((map->epoch == cluster->map->epoch || adopt(cluster, map)) &&
            follow_map(cluster, map)) ||
           fail_no_memory(error);
}
