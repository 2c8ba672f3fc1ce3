#include "server/checkpoint/partitions.h"

#include <xxhash.h>

json_t *partitions_to_json(const struct cluster_map *map)
{
    json_t *runs = json_array();
    for (int first = 0; first < PARTITION_COUNT; first++)
        if (!first || map->owners[first] != map->owners[first - 1])
            json_append(&runs, json_pack("[ii]", first, (int)map->owners[first]));
    return runs;
}

bool partitions_from_json(const json_t *runs, uint32_t shard_count, struct cluster_map *map,
                          struct error *error)
{
    cluster_map_init(map, shard_count);
    json_int_t end = runs ? PARTITION_COUNT : 0;
    for (size_t i = json_array_size(runs); i--;) {
        json_int_t first, shard;
        if (!json_read(json_array_get(runs, i), error, "[II!]", &first, &shard) || first < 0 ||
            first >= end || shard < 0 || shard >= map->shard_count)
            return fail(error, ERROR_DAMAGED, "run %zu of its partitions is impossible", i);
        while (end > first)
            map->owners[--end] = (uint32_t)shard;
    }
    return !end || fail(error, ERROR_DAMAGED, "its partitions do not begin at 0");
}

uint64_t partitions_digest(const struct cluster_map *map)
{
    return XXH3_64bits_withSeed(map->owners, sizeof map->owners, map->shard_count);
}
