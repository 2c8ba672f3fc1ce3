#include "common/placement.h"

void cluster_map_init(struct cluster_map *map, uint32_t shard_count)
{
    map->epoch = 1;
    map->shard_count = shard_count;
    for (uint32_t partition = 0; partition < PARTITION_COUNT; partition++)
        map->owners[partition] = partition * shard_count / PARTITION_COUNT;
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
