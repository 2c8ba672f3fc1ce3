#include "server/store/row_index.h"

#include <stdlib.h>

bool row_index_init(struct row_index *index, struct placement placement,
                    const struct cluster_map *map, uint32_t shard, uint64_t rows)
{
    *index = (struct row_index){.block_shift = placement.block_shift};
    if (placement_on_one_shard(placement, map)) {
        index->has_all = placement_shard(placement, map, 0) == shard;
        return true;
    }
    /* Row number `rows` is covered too, as the end of a range. */
    uint64_t blocks = (rows >> placement.block_shift) + 1;
    index->group_count = (blocks + 63) / 64;
    index->groups = calloc(index->group_count, sizeof *index->groups);
    if (!index->groups)
        return false;
    uint64_t owned = 0;
    for (uint64_t block = 0; block < blocks; block++) {
        struct block_group *group = &index->groups[block / 64];
        if (block % 64 == 0)
            group->before = owned;
        if (placement_shard(placement, map, block << placement.block_shift) == shard) {
            group->owned |= UINT64_C(1) << block % 64;
            owned++;
        }
    }
    return true;
}

uint64_t row_index_global(const struct row_index *index, uint64_t local)
{
    if (!index->groups)
        return local;
    uint64_t wanted = local >> index->block_shift;
    size_t low = 0; /* becomes the last group that does not begin past it */
    for (size_t high = index->group_count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        if (index->groups[middle].before <= wanted)
            low = middle;
        else
            high = middle;
    }
    uint64_t owned = index->groups[low].owned;
    for (uint64_t skipped = index->groups[low].before; skipped < wanted; skipped++)
        owned &= owned - 1;
    uint64_t block = low * 64 + (uint64_t)__builtin_ctzll(owned);
    return (block << index->block_shift) + local - (wanted << index->block_shift);
}

void row_index_free(struct row_index *index)
{
    free(index->groups);
}
