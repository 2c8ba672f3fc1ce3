/*
 * Where a shard keeps each of its rows: packed together, in the variable's own order. So any range
 * of rows is one run of memory, whichever partitions the shard owns.
 */
#ifndef STORE_ROW_INDEX_H
#define STORE_ROW_INDEX_H

#include <stddef.h>

#include "common/placement.h"

/* 64 blocks: which of them are here, and how many earlier ones are. */
struct block_group {
    uint64_t owned;
    uint64_t before;
};

struct row_index {
    unsigned block_shift;
    struct block_group *groups; /* NULL if the shard has every row or none */
    size_t group_count;
    bool has_all;
};

/* False if memory has run out. */
bool row_index_init(struct row_index *index, struct placement placement,
                    const struct cluster_map *map, uint32_t shard, uint64_t rows);
void row_index_free(struct row_index *index);

static inline bool row_index_has(const struct row_index *index, uint64_t row)
{
    uint64_t block = row >> index->block_shift;
    return index->groups ? index->groups[block / 64].owned >> block % 64 & 1 : index->has_all;
}

/* How many of the rows before `row` are here: for one that is here, its local position. */
static inline uint64_t row_index_local(const struct row_index *index, uint64_t row)
{
    if (!index->groups)
        return index->has_all ? row : 0;
    uint64_t block = row >> index->block_shift;
    struct block_group group = index->groups[block / 64];
    uint64_t earlier = group.owned & ((UINT64_C(1) << block % 64) - 1);
    uint64_t within = row_index_has(index, row) ? row - (block << index->block_shift) : 0;
    return ((group.before + (uint64_t)__builtin_popcountll(earlier)) << index->block_shift) +
           within;
}

/* The reverse, for a row that is here. */
uint64_t row_index_global(const struct row_index *index, uint64_t local);

#endif
