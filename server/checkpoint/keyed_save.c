#include "server/checkpoint/keyed_save.h"

#include <string.h>

#include "server/store/keyed/eviction.h"

enum { COUNTED_BUCKETS = 1 << 14 /* under one hold of the locks */ };

static void list_waiting(struct keyed *keyed, struct key_census *census)
{
    const struct admission *admission = &keyed->admission;
    for (size_t first = 0; first < admission->bucket_count; first += COUNTED_BUCKETS) {
        keyed_hold(keyed);
        for (size_t b = first; b < first + COUNTED_BUCKETS && b < admission->bucket_count; b++) {
            for (size_t at = 0; at < BUCKET_KEYS; at++) {
                if (admission->buckets[b].pushes[at]) {
                    census->waiting_keys[census->waiting_count] = admission->buckets[b].keys[at];
                    census->waiting_pushes[census->waiting_count++] =
                        admission->buckets[b].pushes[at];
                }
            }
        }
        keyed_release(keyed);
    }
}

/* The counts come first, or a key that is admitted between the two would be in neither. */
bool census_take(struct variable *variable, struct arena *arena, struct key_census *census)
{
    struct keyed *keyed = variable->keyed;
    size_t most = keyed->admission.bucket_count * BUCKET_KEYS;
    *census = (struct key_census){.waiting_keys = arena_array(arena, most, sizeof(int64_t)),
                                  .waiting_pushes = arena_array(arena, most, 1)};
    if (!census->waiting_keys || !census->waiting_pushes)
        return false;
    list_waiting(keyed, census);
    keyed_hold(keyed);
    census->end = keyed->table.end;
    census->row_count = keyed->table.count;
    census->taken =
        arena_copy(arena, keyed->table.taken, (census->end + 63) / 64, sizeof(uint64_t));
    keyed_release(keyed);
    return census->taken;
}

static void copy_keys(const struct store *store, const struct row_copy *copy, char *keys)
{
    const struct key_table *table = &copy->variable->keyed->table;
    struct timestamp now = policy_now(store, copy->variable).now;
    char *idle = keys + copy->count * sizeof(int64_t);
    for (uint64_t row = copy->first; row < copy->first + copy->count; row++) {
        uint64_t note = timestamp_as_note(idle_for(key_note(table, (uint32_t)row), now));
        keys = mempcpy(keys, &table->entries[row].key, sizeof(int64_t));
        idle = mempcpy(idle, &note, sizeof note);
    }
}

static uint64_t close_gaps(const struct key_census *census, const struct row_copy *copy, char *rows,
                           size_t row_bytes)
{
    uint64_t kept = 0;
    for (uint64_t i = 0; i < copy->count; i++) {
        if (!bit_at(census->taken, copy->first + i))
            continue;
        if (kept != i)
            memcpy(rows + kept * row_bytes, rows + i * row_bytes, row_bytes);
        kept++;
    }
    return kept;
}

bool census_copy(struct store *store, const struct key_census *census, const struct row_copy *copy,
                 uint64_t *kept, struct error *error)
{
    char *rows = copy->host;
    size_t row_bytes = 0;
    for (size_t a = 0; a < copy->array_count; a++)
        row_bytes += copy->arrays[a].row_bytes;
    keyed_hold(copy->variable->keyed);
    bool ok = variable_copy_rows(store, copy, error);
    copy_keys(store, copy, rows + copy->count * row_bytes);
    keyed_release(copy->variable->keyed);
    for (size_t a = 0; ok && a < copy->array_count + KEY_ARRAY_COUNT; a++) {
        size_t bytes = a < copy->array_count ? copy->arrays[a].row_bytes
                                             : key_arrays[a - copy->array_count].row_bytes;
        *kept = close_gaps(census, copy, rows, bytes);
        rows += copy->count * bytes;
    }
    return ok;
}
