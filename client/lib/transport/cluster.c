#include "client/lib/transport/cluster.h"

#include <string.h>

#include "common/limits.h"

static bool well_formed(const Paramd__ClusterMap *map)
{
    if (!map || map->n_addresses > LIMIT_SHARDS || map->n_owners != PARTITION_COUNT)
        return false;
    for (size_t i = 0; i < PARTITION_COUNT; i++)
        if (map->owners[i] >= map->n_addresses)
            return false;
    return true;
}

static bool adopt(struct cluster *cluster, const Paramd__ClusterMap *map, struct error *error)
{
    cluster->name = arena_string(&cluster->arena, map->name);
    cluster->addresses = arena_array(&cluster->arena, map->n_addresses, sizeof(char *));
    if (!cluster->name || !cluster->addresses)
        return fail_no_memory(error);
    for (size_t i = 0; i < map->n_addresses; i++) {
        cluster->addresses[i] = arena_string(&cluster->arena, map->addresses[i]);
        if (!cluster->addresses[i])
            return fail_no_memory(error);
    }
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
    for (uint32_t i = 0; count > 1 && i < count; i++)
        if (strcmp(map->addresses[i], cluster->addresses[i]) != 0)
            return fail(error, ERROR_MISMATCH, "its cluster has shard %u at %s, not %s", i,
                        map->addresses[i], cluster->addresses[i]);
    if (hello->shard != shard)
        return fail(error, ERROR_MISMATCH, "it says that it is shard %u", hello->shard);
    return (map->epoch == cluster->map.epoch &&
            memcmp(map->owners, cluster->map.owners, sizeof cluster->map.owners) == 0) ||
           fail(error, ERROR_MISMATCH, "it has another map of partitions");
}

bool cluster_accept(struct cluster *cluster, uint32_t shard, const Paramd__HelloReply *hello,
                    struct error *error)
{
    if (!well_formed(hello->cluster))
        return fail(error, ERROR_INTERNAL, "its cluster map is malformed");
    if (shard == SEED_SHARD)
        return adopt(cluster, hello->cluster, error);
    return agrees(cluster, shard, hello, error) ||
           fail_within(error, "it disagrees with the shard that was asked first");
}
