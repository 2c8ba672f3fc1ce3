/*
 * Where a shard stores each of its rows of a fixed-size variable: a table of blocks.
 *
 * A row has three numbers. Its *id* is its row in the whole variable. Its *ordinal* counts only the
 * rows that this shard owns, in the order of their ids, which is the order of a dense payload. Its
 * *stored row* is where it lies in the shard's arrays.
 *
 * The arrays are divided into places of one block each, and the table gives each block a place. A
 * block keeps its place while others come and go, so the shard can gain or lose a partition without
 * moving any other row.
 */
#ifndef STORE_ROW_INDEX_H
#define STORE_ROW_INDEX_H

#include <stddef.h>

#include "common/placement.h"

#define NO_ID UINT64_MAX

/* 64 blocks: which of them are here, and how many earlier ones are. */
struct block_group {
    uint64_t owned;
    uint64_t before;
};

/* All zeros has no rows. */
struct row_index {
    unsigned block_shift;
    uint64_t id_count;    /* of the whole variable */
    uint64_t row_count;   /* that are here */
    uint64_t stored_rows; /* that the arrays need, with the free places among them */

    /* These are NULL if the shard has no row, or has every row stored at its id. */
    struct block_group *groups;
    uint32_t *places; /* of the blocks that are here, in order; others take no entry */
    uint64_t *blocks; /* by place: NO_ID for a free one */
};

/*
 * For the rows that `map` gives to `shard`. Blocks that `before` has, which may end sooner, keep
 * their places. The others take the free places, and then new ones. False if memory has run out.
 */
bool row_index_build(struct row_index *index, const struct row_index *before,
                     struct placement placement, const struct cluster_map *map, uint32_t shard,
                     uint64_t id_count);
void row_index_free(struct row_index *index);

static inline bool row_index_has(const struct row_index *index, uint64_t id)
{
    uint64_t block = id >> index->block_shift;
    return index->groups ? index->groups[block / 64].owned >> block % 64 & 1 : index->row_count > 0;
}

static inline uint64_t row_index_blocks_before(const struct row_index *index, uint64_t block)
{
    struct block_group group = index->groups[block / 64];
    uint64_t earlier = group.owned & ((UINT64_C(1) << block % 64) - 1);
    return group.before + (uint64_t)__builtin_popcountll(earlier);
}

static inline uint64_t row_within_block(const struct row_index *index, uint64_t row)
{
    return row & ((UINT64_C(1) << index->block_shift) - 1);
}

/* How many rows with lower ids are here. `id` may be another shard's, or the variable's end. */
static inline uint64_t row_index_ordinal(const struct row_index *index, uint64_t id)
{
    if (!index->groups)
        return index->row_count ? id : 0;
    return (row_index_blocks_before(index, id >> index->block_shift) << index->block_shift) +
           (row_index_has(index, id) ? row_within_block(index, id) : 0);
}

/* The stored row, of an id that is here. */
static inline uint64_t row_index_stored(const struct row_index *index, uint64_t id)
{
    if (!index->groups)
        return id;
    uint64_t place = index->places[row_index_blocks_before(index, id >> index->block_shift)];
    return (place << index->block_shift) + row_within_block(index, id);
}

/* The reverse, or NO_ID if that stored row is free. */
uint64_t row_index_id(const struct row_index *index, uint64_t stored);

uint64_t row_index_block_count(const struct row_index *index);

/* These are for packing. A free place has no rows. */
uint64_t row_index_rows_at(const struct row_index *index, uint64_t place);
void row_index_trade_places(struct row_index *index, uint64_t one, uint64_t other);

/* Once each row is stored at its ordinal. */
void row_index_note_packed(struct row_index *index);

/* Rows that are neighbours in the arrays. */
struct row_span {
    uint64_t first; /* a stored row */
    uint64_t count;
};

/* As many of the `count` rows from `ordinal` on as are stored one after another: at least one. */
struct row_span row_index_span(const struct row_index *index, uint64_t ordinal, uint64_t count);

#endif
