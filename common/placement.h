/*
 * Where a row lives: rows form blocks, blocks map to partitions, and the cluster map gives each
 * partition to a shard.
 *
 * Blocks step round the partitions by the golden ratio, and a shard owns a range of partitions,
 * or a few after a resize. So any stretch of blocks, or every nth one, spreads evenly, while a
 * dense transfer still moves runs of neighbouring rows.
 */
#ifndef COMMON_PLACEMENT_H
#define COMMON_PLACEMENT_H

#include <stdbool.h>
#include <stdint.h>

#define GOLDEN_RATIO_64 UINT64_C(0x9E3779B97F4A7C15)

enum {
    PARTITION_BITS = 10,
    PARTITION_COUNT = 1 << PARTITION_BITS,
    WHOLE_BLOCK_SHIFT = 63 /* every row is in block 0 */
};

struct cluster_map {
    uint64_t epoch;
    uint32_t shard_count;
    uint32_t owners[PARTITION_COUNT];
};

struct placement {
    uint64_t salt;
    unsigned block_shift;
    bool keyed; /* each key is a block, unless the variable is whole */
};

/* SplitMix64's finalizer: one to one, and every bit of the result depends on all of `bits`. */
static inline uint64_t mix_bits(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return bits ^ bits >> 31;
}

/* The map of a cluster that has never been rearranged. */
void cluster_map_init(struct cluster_map *map, uint32_t shard_count);

/*
 * The next epoch's map, for that many shards. It moves the fewest partitions that leave the shards
 * within one of each other, and no shard both gives and takes.
 */
void cluster_map_resize(const struct cluster_map *map, uint32_t shard_count,
                        struct cluster_map *next);

/* A map in which `target` owns the partitions that it takes from `source`, and gives their number.
 */
uint32_t cluster_map_between(const struct cluster_map *map, const struct cluster_map *next,
                             uint32_t source, uint32_t target, struct cluster_map *moving);

uint32_t cluster_map_count(const struct cluster_map *map, uint32_t shard);

/* The name under which shard 0 keeps a client's resend window from a shard that was removed. */
static inline uint64_t inherited_client(uint64_t client, uint32_t shard, uint64_t life)
{
    return mix_bits(mix_bits(client + life) + (shard + 1) * GOLDEN_RATIO_64) | 1;
}

static inline uint32_t placement_partition(struct placement placement, uint64_t row)
{
    uint64_t block = !placement.keyed        ? row >> placement.block_shift
                     : placement.block_shift ? 0
                                             : mix_bits(row);
    return (uint32_t)((placement.salt + block * GOLDEN_RATIO_64) >> (64 - PARTITION_BITS));
}

static inline uint32_t placement_shard(struct placement placement, const struct cluster_map *map,
                                       uint64_t row)
{
    return map->owners[placement_partition(placement, row)];
}

static inline bool placement_on_one_shard(struct placement placement, const struct cluster_map *map)
{
    return placement.block_shift == WHOLE_BLOCK_SHIFT || map->shard_count == 1;
}

struct shard_range {
    uint32_t first, end;
};

/* The shards that take part in a variable's steps. */
static inline struct shard_range placement_shards(struct placement placement,
                                                  const struct cluster_map *map)
{
    uint32_t owner = placement_shard(placement, map, 0);
    return placement_on_one_shard(placement, map) ? (struct shard_range){owner, owner + 1}
                                                  : (struct shard_range){0, map->shard_count};
}

static inline bool placement_has_shard(struct placement placement, const struct cluster_map *map,
                                       uint32_t shard)
{
    struct shard_range owners = placement_shards(placement, map);
    return shard >= owners.first && shard < owners.end;
}

/* Walks the runs of neighbouring rows that one shard owns in [row, end). */
struct run_cursor {
    struct placement placement;
    const struct cluster_map *map;
    uint32_t shard;
    uint64_t row; /* where the search goes on */
    uint64_t end;
};

/* The next run, cut to `most` rows, ends at cursor->row. Returns its length: 0 at the end. */
uint64_t run_cursor_next(struct run_cursor *cursor, uint64_t most);

#endif
