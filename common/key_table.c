#include "common/key_table.h"

#include <stdlib.h>
#include <string.h>

#include "common/pages.h"
#include "common/placement.h"
#include "common/random_id.h"

enum {
    PART_COUNT = 1 << KEY_PART_BITS,
    LOOKUP_BATCH = 64,
    USUAL_PROBES = 6,
    /* In percent. Between these, the index takes 9.5 to 11.5 bytes a key. */
    MOST_LOAD = 84,
    LOAD_AFTER_GROWING = 70,
    LEAST_LOAD = 60,          /* of a table that has shrunk */
    SHRINKING_SLOTS = 1 << 16 /* that one call goes through, or else one part's */
};

struct key_slot {
    uint32_t tag;
    uint32_t row_plus_one; /* 0 while it is empty */
};

/* The seed is random, so that nobody can choose keys that collide. */
void key_table_init(struct key_table *table)
{
    *table = (struct key_table){.seed = random_id()};
}

static size_t entry_bytes(uint32_t capacity)
{
    return pages_round((size_t)capacity * sizeof(struct key_entry));
}

static size_t words_for(uint64_t bits)
{
    return (bits + 63) / 64;
}

void key_table_free(struct key_table *table)
{
    for (size_t i = 0; i < PART_COUNT; i++)
        free(table->parts[i].slots);
    pages_free(table->entries, entry_bytes(table->capacity));
    free(table->taken);
}

static uint64_t hash_of(const struct key_table *table, int64_t key)
{
    return mix_bits((uint64_t)key ^ table->seed);
}

static size_t part_of(uint64_t hash)
{
    return hash >> (64 - KEY_PART_BITS);
}

static uint32_t home_of(const struct key_part *part, uint32_t tag)
{
    return (uint32_t)((uint64_t)tag * part->size >> 32);
}

static uint32_t after(const struct key_part *part, uint32_t at)
{
    return at + 1 < part->size ? at + 1 : 0;
}

/* The first slot from `at` on that is empty or has this tag. */
static uint32_t probe(const struct key_part *part, uint32_t tag, uint32_t at)
{
    while (part->slots[at].row_plus_one && part->slots[at].tag != tag)
        at = after(part, at);
    return at;
}

/* The slot that has the key, or else an empty one. */
static uint32_t slot_of(const struct key_table *table, const struct key_part *part, uint32_t tag,
                        int64_t key, uint32_t at)
{
    for (;; at = after(part, at)) {
        at = probe(part, tag, at);
        uint32_t row = part->slots[at].row_plus_one - 1;
        if (row == NO_ROW || table->entries[row].key == key)
            return at;
    }
}

static void find_batch(const struct key_table *table, const int64_t *keys, size_t count,
                       uint32_t *rows)
{
    struct {
        const struct key_part *part;
        uint32_t tag, at;
    } lookups[LOOKUP_BATCH];
    static struct key_slot nothing;
    static const struct key_part empty = {&nothing, 1};
    for (size_t i = 0; i < count; i++) {
        uint64_t hash = hash_of(table, keys[i]);
        const struct key_part *part = &table->parts[part_of(hash)];
        lookups[i].part = part = part->size ? part : &empty;
        lookups[i].tag = (uint32_t)hash;
        lookups[i].at = home_of(part, (uint32_t)hash);
        __builtin_prefetch(&part->slots[lookups[i].at]);
        if (lookups[i].at + USUAL_PROBES < part->size)
            __builtin_prefetch(&part->slots[lookups[i].at + USUAL_PROBES]);
    }
    for (size_t i = 0; i < count; i++) {
        lookups[i].at = probe(lookups[i].part, lookups[i].tag, lookups[i].at);
        uint32_t row = lookups[i].part->slots[lookups[i].at].row_plus_one - 1;
        if (row != NO_ROW)
            __builtin_prefetch(&table->entries[row]);
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t at = slot_of(table, lookups[i].part, lookups[i].tag, keys[i], lookups[i].at);
        rows[i] = lookups[i].part->slots[at].row_plus_one - 1;
    }
}

void key_table_find(const struct key_table *table, const int64_t *keys, size_t count,
                    uint32_t *rows)
{
    for (size_t done = 0; done < count; done += LOOKUP_BATCH)
        find_batch(table, keys + done, count - done < LOOKUP_BATCH ? count - done : LOOKUP_BATCH,
                   rows + done);
}

bool key_table_grow(struct key_table *table, uint32_t capacity)
{
    if (capacity <= table->capacity)
        return true;
    size_t words = words_for(table->capacity);
    uint64_t *taken = reallocarray(table->taken, words_for(capacity), sizeof *taken);
    if (!taken)
        return false;
    memset(taken + words, 0, (words_for(capacity) - words) * sizeof *taken);
    table->taken = taken;
    void *entries = pages_grow(table->entries, entry_bytes(table->capacity), entry_bytes(capacity));
    if (!entries)
        return false;
    table->entries = entries;
    table->capacity = capacity;
    return true;
}

static void place(struct key_part *part, struct key_slot slot)
{
    uint32_t at = home_of(part, slot.tag);
    while (part->slots[at].row_plus_one)
        at = after(part, at);
    part->slots[at] = slot;
    part->count++;
}

static uint32_t slots_for(uint64_t count, unsigned load)
{
    return (uint32_t)(count * 100 / load + 7);
}

static bool resize_part(struct key_part *part, uint64_t count)
{
    struct key_part resized = {.size = slots_for(count, LOAD_AFTER_GROWING)};
    if (!(resized.slots = calloc(resized.size, sizeof *resized.slots)))
        return false;
    for (uint32_t at = 0; at < part->size; at++)
        if (part->slots[at].row_plus_one)
            place(&resized, part->slots[at]);
    free(part->slots);
    *part = resized;
    return true;
}

static bool reserve_slots(struct key_part *part, uint64_t count)
{
    return count * 100 <= (uint64_t)part->size * MOST_LOAD || resize_part(part, count);
}

bool key_table_expect(struct key_table *table, const int64_t *keys, size_t count)
{
    uint32_t coming[PART_COUNT] = {0};
    for (size_t i = 0; i < count; i++)
        coming[part_of(hash_of(table, keys[i]))]++;
    for (size_t i = 0; i < PART_COUNT; i++)
        if (!reserve_slots(&table->parts[i], (uint64_t)table->parts[i].count + coming[i]))
            return false;
    return true;
}

/* The search goes on from where it last ended, so a batch passes over the bits once at most. */
static uint32_t free_row(struct key_table *table)
{
    if (table->count == table->end)
        return table->end++;
    for (size_t word = table->search_from;;
         word = word + 1 < words_for(table->end) ? word + 1 : 0) {
        uint64_t free_bits = ~table->taken[word];
        uint64_t row = free_bits ? word * 64 + (uint64_t)__builtin_ctzll(free_bits) : table->end;
        if (row < table->end) {
            table->search_from = (uint32_t)word;
            return (uint32_t)row;
        }
    }
}

uint32_t key_table_add(struct key_table *table, int64_t key, uint64_t note)
{
    uint32_t row = free_row(table);
    bit_put(table->taken, row, true);
    table->count++;
    table->entries[row].key = key;
    key_set_note(table, row, note);
    uint64_t hash = hash_of(table, key);
    place(&table->parts[part_of(hash)], (struct key_slot){(uint32_t)hash, row + 1});
    return row;
}

/* Later slots move up into the gap, so that no tombstones build up. */
void key_table_remove(struct key_table *table, uint32_t row)
{
    int64_t key = table->entries[row].key;
    uint64_t hash = hash_of(table, key);
    struct key_part *part = &table->parts[part_of(hash)];
    uint32_t gap = slot_of(table, part, (uint32_t)hash, key, home_of(part, (uint32_t)hash));
    for (uint32_t at = after(part, gap); part->slots[at].row_plus_one; at = after(part, at)) {
        uint32_t home = home_of(part, part->slots[at].tag);
        bool is_past_gap = gap < at ? gap < home && home <= at : gap < home || home <= at;
        if (!is_past_gap) {
            part->slots[gap] = part->slots[at];
            gap = at;
        }
    }
    part->slots[gap] = (struct key_slot){0};
    part->count--;
    bit_put(table->taken, row, false);
    table->count--;
}

uint32_t key_table_next(const struct key_table *table, uint64_t row)
{
    for (; row < table->end; row = (row / 64 + 1) * 64) {
        uint64_t later = table->taken[row / 64] >> row % 64;
        if (later)
            return (uint32_t)(row + (uint64_t)__builtin_ctzll(later));
    }
    return table->end;
}

uint32_t key_table_next_free(const struct key_table *table, uint32_t row)
{
    for (; row < table->end; row = (row / 64 + 1) * 64) {
        uint64_t later = ~table->taken[row / 64] >> row % 64;
        if (later)
            return row + (uint32_t)__builtin_ctzll(later);
    }
    return row;
}

void key_table_move(struct key_table *table, uint32_t from, uint32_t to)
{
    int64_t key = table->entries[from].key;
    uint64_t hash = hash_of(table, key);
    struct key_part *part = &table->parts[part_of(hash)];
    uint32_t at = slot_of(table, part, (uint32_t)hash, key, home_of(part, (uint32_t)hash));
    part->slots[at].row_plus_one = to + 1;
    table->entries[to].key = key;
    key_set_note(table, to, key_note(table, from));
    bit_put(table->taken, to, true);
    bit_put(table->taken, from, false);
}

void key_table_lower_end(struct key_table *table)
{
    size_t words = words_for(table->end);
    while (words && !table->taken[words - 1])
        words--;
    table->end =
        words ? (uint32_t)(words * 64 - (size_t)__builtin_clzll(table->taken[words - 1])) : 0;
    if (table->search_from >= words)
        table->search_from = 0;
}

bool key_table_shrink(struct key_table *table, uint32_t capacity)
{
    if (capacity >= table->capacity)
        return true;
    void *entries =
        pages_shrink(table->entries, entry_bytes(table->capacity), entry_bytes(capacity));
    if (!entries)
        return false;
    table->entries = entries;
    table->capacity = capacity;
    uint64_t *taken = reallocarray(table->taken, words_for(capacity), sizeof *taken);
    if (taken) /* or else the longer one serves */
        table->taken = taken;
    return true;
}

bool key_table_shrink_index(struct key_table *table)
{
    uint64_t slots = 0;
    for (size_t i = 0; i < PART_COUNT && slots < SHRINKING_SLOTS; i++) {
        struct key_part *part = &table->parts[i];
        uint32_t size = part->size;
        if (size > slots_for(part->count, LEAST_LOAD) && resize_part(part, part->count))
            slots += size;
    }
    return slots;
}

/* A place is the part, then the tag, and then the rest of the hash. So it follows the slots. */
enum { REST_BITS = 32 - KEY_PART_BITS };

static uint64_t place_of(uint64_t hash)
{
    return (uint64_t)part_of(hash) << (64 - KEY_PART_BITS) | (uint64_t)(uint32_t)hash << REST_BITS |
           (hash >> 32 & ((1U << REST_BITS) - 1));
}

/* Only a tag at either end needs its key. */
static bool lies_within(const struct key_table *table, struct key_slot slot, uint64_t first,
                        uint64_t last)
{
    uint32_t low = (uint32_t)(first >> REST_BITS), high = (uint32_t)(last >> REST_BITS);
    if (slot.tag != low && slot.tag != high)
        return low < slot.tag && slot.tag < high;
    uint64_t place = place_of(hash_of(table, table->entries[slot.row_plus_one - 1].key));
    return first <= place && place <= last;
}

/* They lie from the first's home up to the first empty slot from the last's home on. */
size_t key_table_list(const struct key_table *table, uint64_t first, uint64_t last, uint32_t *rows,
                      size_t most)
{
    const struct key_part *part = &table->parts[part_of(first)];
    uint32_t at = home_of(part, (uint32_t)(first >> REST_BITS));
    uint32_t homes = home_of(part, (uint32_t)(last >> REST_BITS)) - at;
    size_t count = 0;
    for (uint32_t seen = 0; seen < part->size; seen++, at = after(part, at)) {
        struct key_slot slot = part->slots[at];
        if (!slot.row_plus_one && seen >= homes)
            break;
        if (!slot.row_plus_one || !lies_within(table, slot, first, last))
            continue;
        if (count == most)
            return SIZE_MAX;
        rows[count++] = slot.row_plus_one - 1;
    }
    return count;
}
