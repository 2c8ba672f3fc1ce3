#include "server/store/row_index.h"

#include <stdlib.h>
#include <string.h>

static uint64_t blocks_for(const struct row_index *index, uint64_t rows)
{
    return (rows >> index->block_shift) + (row_within_block(index, rows) != 0);
}

/* Gives the number of blocks that are here. */
static uint64_t mark_owned(struct row_index *index, struct placement placement,
                           const struct cluster_map *map, uint32_t shard)
{
    uint64_t owned = 0;
    for (uint64_t block = 0; block <= index->id_count >> index->block_shift; block++) {
        struct block_group *group = &index->groups[block / 64];
        uint64_t id = block << index->block_shift;
        if (block % 64 == 0)
            group->before = owned;
        if (id < index->id_count && placement_shard(placement, map, id) == shard) {
            group->owned |= UINT64_C(1) << block % 64;
            owned++;
        }
    }
    return owned;
}

/* Of the block that begins there. The variable's last may be short. */
static uint64_t rows_from(const struct row_index *index, uint64_t id)
{
    uint64_t rows = UINT64_C(1) << index->block_shift;
    return rows < index->id_count - id ? rows : index->id_count - id;
}

static void set_place(struct row_index *index, uint64_t block, uint64_t place)
{
    index->blocks[place] = block;
    if (block != NO_ID)
        index->places[row_index_blocks_before(index, block)] = (uint32_t)place;
}

static void put(struct row_index *index, uint64_t id, uint64_t place)
{
    uint64_t rows = rows_from(index, id);
    set_place(index, id >> index->block_shift, place);
    index->row_count += rows;
    if ((place << index->block_shift) + rows > index->stored_rows)
        index->stored_rows = (place << index->block_shift) + rows;
}

static bool had_block(const struct row_index *before, uint64_t id)
{
    return id < before->id_count && row_index_has(before, id);
}

static void place_blocks(struct row_index *index, const struct row_index *before)
{
    uint64_t block_rows = UINT64_C(1) << index->block_shift;
    for (uint64_t id = 0; before->row_count && id < index->id_count; id += block_rows)
        if (row_index_has(index, id) && had_block(before, id))
            put(index, id, row_index_stored(before, id) >> index->block_shift);
    for (uint64_t id = 0, place = 0; id < index->id_count; id += block_rows) {
        if (!row_index_has(index, id) || had_block(before, id))
            continue;
        while (index->blocks[place] != NO_ID)
            place++;
        put(index, id, place);
    }
}

bool row_index_build(struct row_index *index, const struct row_index *before,
                     struct placement placement, const struct cluster_map *map, uint32_t shard,
                     uint64_t id_count)
{
    *index = (struct row_index){placement.block_shift, id_count};
    if (placement_on_one_shard(placement, map) && !before->groups) {
        if (placement_shard(placement, map, 0) == shard)
            index->row_count = index->stored_rows = id_count;
        return true;
    }
    /* The id `id_count` is covered too, as the end of a range. */
    index->groups = calloc((id_count >> index->block_shift) / 64 + 1, sizeof *index->groups);
    if (!index->groups)
        return false;
    uint64_t owned = mark_owned(index, placement, map, shard);
    uint64_t had = blocks_for(index, before->stored_rows);
    uint64_t place_count = (owned > had ? owned : had) + 1; /* so that neither table is empty */
    if (place_count > UINT32_MAX || !(index->places = calloc(owned + 1, sizeof *index->places)) ||
        !(index->blocks = malloc(place_count * sizeof *index->blocks))) {
        row_index_free(index);
        return false;
    }
    memset(index->blocks, 0xFF, place_count * sizeof *index->blocks);
    place_blocks(index, before);
    return true;
}

void row_index_free(struct row_index *index)
{
    free(index->groups);
    free(index->places);
    free(index->blocks);
    *index = (struct row_index){0};
}

uint64_t row_index_id(const struct row_index *index, uint64_t stored)
{
    if (!index->groups)
        return stored;
    uint64_t block = index->blocks[stored >> index->block_shift];
    uint64_t id = (block << index->block_shift) + row_within_block(index, stored);
    return block != NO_ID && id < index->id_count ? id : NO_ID;
}

uint64_t row_index_block_count(const struct row_index *index)
{
    return blocks_for(index, index->row_count);
}

uint64_t row_index_rows_at(const struct row_index *index, uint64_t place)
{
    uint64_t block = index->blocks[place];
    return block == NO_ID ? 0 : rows_from(index, block << index->block_shift);
}

void row_index_trade_places(struct row_index *index, uint64_t one, uint64_t other)
{
    uint64_t block = index->blocks[one];
    set_place(index, index->blocks[other], one);
    set_place(index, block, other);
}

void row_index_note_packed(struct row_index *index)
{
    struct row_index direct = {index->block_shift, index->id_count, index->row_count,
                               index->row_count};
    index->stored_rows = index->row_count;
    if (index->row_count && index->row_count < index->id_count)
        return;
    row_index_free(index);
    *index = direct;
}

struct row_span row_index_span(const struct row_index *index, uint64_t ordinal, uint64_t count)
{
    if (!index->groups)
        return (struct row_span){ordinal, count};
    const uint32_t *place = &index->places[ordinal >> index->block_shift];
    uint64_t block_rows = UINT64_C(1) << index->block_shift;
    uint64_t within = row_within_block(index, ordinal);
    struct row_span span = {((uint64_t)*place << index->block_shift) + within, block_rows - within};
    for (; span.count < count && place[1] == place[0] + 1; place++)
        span.count += block_rows;
    span.count = span.count < count ? span.count : count;
    return span;
}
