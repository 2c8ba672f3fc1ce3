#include "common/placement.h"

#include "common/limits.h"

void cluster_map_init(struct cluster_map *map, uint32_t shard_count)
{
    map->epoch = 1;
    map->shard_count = shard_count;
    for (uint32_t partition = 0; partition < PARTITION_COUNT; partition++)
        map->owners[partition] = partition * shard_count / PARTITION_COUNT;
}

/* The partitions that are left over go to shards that have one more already. */
static void share_out(const uint32_t *has, uint32_t shard_count, uint32_t *shares)
{
    uint32_t least = PARTITION_COUNT / shard_count, left_over = PARTITION_COUNT % shard_count;
    for (uint32_t shard = 0; shard < shard_count; shard++) {
        shares[shard] = least + (left_over && has[shard] > least);
        left_over -= shares[shard] - least;
    }
    for (uint32_t shard = 0; left_over; shard++) {
        left_over -= shares[shard] == least;
        shares[shard] = least + 1;
    }
}

void cluster_map_resize(const struct cluster_map *map, uint32_t shard_count,
                        struct cluster_map *next)
{
    uint32_t has[LIMIT_SHARDS] = {0}, shares[LIMIT_SHARDS] = {0};
    for (uint32_t partition = 0; partition < PARTITION_COUNT; partition++)
        has[map->owners[partition]]++;
    share_out(has, shard_count, shares);
    *next = *map;
    next->epoch++;
    next->shard_count = shard_count;
    /* One target is filled at a time, so that each deals with few sources. */
    for (uint32_t partition = PARTITION_COUNT, target = 0; partition--;) {
        uint32_t *owner = &next->owners[partition];
        if (has[*owner] <= shares[*owner])
            continue;
        while (has[target] >= shares[target])
            target++;
        has[*owner]--;
        has[ *owner = target]++;
    }
}

uint32_t cluster_map_between(const struct cluster_map *map, const struct cluster_map *next,
                             uint32_t source, uint32_t target, struct cluster_map *moving)
{
    moving->shard_count = LIMIT_SHARDS;
    for (uint32_t partition = 0; partition < PARTITION_COUNT; partition++) {
        bool moves = map->owners[partition] == source && next->owners[partition] == target;
        moving->owners[partition] = moves ? target : LIMIT_SHARDS;
    }
    return cluster_map_count(moving, target);
}

uint32_t cluster_map_count(const struct cluster_map *map, uint32_t shard)
{
    uint32_t count = 0;
    for (uint32_t partition = 0; partition < PARTITION_COUNT; partition++)
        count += map->owners[partition] == shard;
    return count;
}

/* Moves on to the first row whose ownership is not `owned`, but not past `end`. */
static void skip_while(struct run_cursor *cursor, bool owned, uint64_t end)
{
    unsigned shift = placement_on_one_shard(cursor->placement, cursor->map)
                         ? WHOLE_BLOCK_SHIFT
                         : cursor->placement.block_shift;
    while (cursor->row < end &&
           (placement_shard(cursor->placement, cursor->map, cursor->row) == cursor->shard) == owned)
        cursor->row = ((cursor->row >> shift) + 1) << shift;
    if (cursor->row > end)
        cursor->row = end;
}

uint64_t run_cursor_next(struct run_cursor *cursor, uint64_t most)
{
    skip_while(cursor, false, cursor->end);
    uint64_t begin = cursor->row;
    skip_while(cursor, true, cursor->end - begin > most ? begin + most : cursor->end);
    return cursor->row - begin;
}
