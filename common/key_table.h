/*
 * Gives each int64 key a row number, for a shard's keyed variable and for a replica of it. A key
 * keeps its row until it is removed or moved, and freed rows are given out first. It has no lock.
 *
 * The hash index is in many parts that each grow by themselves, so no addition waits for all of it.
 * A slot has 32 bits of the hash, which is enough to move it, and the key is kept once, by row.
 */
#ifndef COMMON_KEY_TABLE_H
#define COMMON_KEY_TABLE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NO_ROW UINT32_MAX

enum {
    KEY_PART_BITS = 8,
    KEY_TABLE_ROW_BYTES = 28 /* at most, in a large table */
};

struct key_entry {
    int64_t key;           /* it stays while the row is free */
    _Atomic uint64_t note; /* the owner's; beside the key, so a lookup has already fetched it */
};

struct key_part {
    struct key_slot *slots;
    uint32_t size, count;
};

struct key_table {
    struct key_entry *entries;
    uint64_t *taken; /* a bit for each row */
    uint32_t capacity;
    uint32_t end; /* no row from here on is taken */
    uint32_t count;
    uint32_t search_from;
    uint64_t seed;
    struct key_part parts[1 << KEY_PART_BITS];
};

void key_table_init(struct key_table *table);
void key_table_free(struct key_table *table);

/* Each key's row, or NO_ROW. The lookups overlap their waits for memory. */
void key_table_find(const struct key_table *table, const int64_t *keys, size_t count,
                    uint32_t *rows);

/* Room for that many rows, and for these keys in the index. False if memory has run out. */
bool key_table_grow(struct key_table *table, uint32_t capacity);
bool key_table_expect(struct key_table *table, const int64_t *keys, size_t count);

/* For a key that it lacks, and has both kinds of room for. */
uint32_t key_table_add(struct key_table *table, int64_t key, uint64_t note);
void key_table_remove(struct key_table *table, uint32_t row);

/* The first row from `row` on that has a key, or else `end`. */
uint32_t key_table_next(const struct key_table *table, uint64_t row);

/* The first row from `row` on that is free, which may be past `end`. */
uint32_t key_table_next_free(const struct key_table *table, uint32_t row);

/* Gives a row's key and note to a free row before `end`. */
void key_table_move(struct key_table *table, uint32_t from, uint32_t to);

/* Brings `end` down to just after the last row that has a key. */
void key_table_lower_end(struct key_table *table);

/* Gives back the room past `capacity`, which is not below `end`. False if memory has run out. */
bool key_table_shrink(struct key_table *table, uint32_t capacity);

/* Gives back some of the index's spare room, in a bounded time. False if there was none to give. */
bool key_table_shrink_index(struct key_table *table);

/*
 * Each key has a place in an order of 64 bits, which does not depend on its row or on other keys.
 * This lists the rows of the keys whose places are from `first` to `last`, which must agree in
 * their top KEY_PART_BITS. It gives their number, or SIZE_MAX if there are more than `most`.
 */
size_t key_table_list(const struct key_table *table, uint64_t first, uint64_t last, uint32_t *rows,
                      size_t most);

static inline bool bit_at(const uint64_t *bits, uint64_t index)
{
    return bits[index / 64] >> index % 64 & 1;
}

static inline void bit_put(uint64_t *bits, uint64_t index, bool value)
{
    bits[index / 64] = (bits[index / 64] & ~(UINT64_C(1) << index % 64)) | (uint64_t)value
                                                                               << index % 64;
}

static inline uint64_t key_note(const struct key_table *table, uint32_t row)
{
    return atomic_load_explicit(&table->entries[row].note, memory_order_relaxed);
}

/* Any number of threads may do this beside lookups. */
static inline void key_set_note(const struct key_table *table, uint32_t row, uint64_t note)
{
    atomic_store_explicit(&table->entries[row].note, note, memory_order_relaxed);
}

#endif
