/* The import of rows.h. */
#include <stdlib.h>

#include "server/store/chunk_copy.h"
#include "server/store/keyed/eviction.h"
#include "server/store/keyed/space.h"

enum { KEY_BATCH = 4096 }; /* that are looked up together */

static size_t batch_length(size_t first, size_t count)
{
    return count - first < KEY_BATCH ? count - first : KEY_BATCH;
}

static const int64_t *keys_of(const struct row_chunk *chunk)
{
    return (const int64_t *)chunk->columns[chunk->list.keys];
}

static bool is_wanted(const struct store *store, const struct row_chunk *chunk, int64_t key)
{
    return chunk->is_replayed ||
           store_owns(store, chunk->variable->definition.placement, (uint64_t)key);
}

/* Counts them, and lists them if `fresh` is set. */
static size_t find_new_keys(const struct store *store, const struct row_chunk *chunk,
                            int64_t *fresh)
{
    struct variable *variable = chunk->variable;
    const int64_t *keys = keys_of(chunk);
    size_t count = chunk->count;
    struct keyed *keyed = variable->keyed;
    size_t found = 0;
    for (size_t first = 0; first < count; first += KEY_BATCH) {
        size_t length = batch_length(first, count);
        uint32_t rows[KEY_BATCH];
        keyed_hold(chunk->is_replayed ? NULL : keyed);
        if (keyed)
            key_table_find(&keyed->table, keys + first, length, rows);
        keyed_release(chunk->is_replayed ? NULL : keyed);
        for (size_t i = 0; i < length; i++) {
            if ((keyed && rows[i] != NO_ROW) || !is_wanted(store, chunk, keys[first + i]))
                continue;
            if (fresh)
                fresh[found] = keys[first + i];
            found++;
        }
    }
    return found;
}

uint64_t rows_count_new_keys(const struct store *store, const struct row_chunk *chunk)
{
    return find_new_keys(store, chunk, NULL);
}

bool rows_reserve_keys(struct store *store, struct variable *variable, uint64_t new_keys,
                       struct error *error)
{
    struct device *device = store->config.device;
    struct batch *batch = device->begin(device, error);
    if (!batch)
        return false;
    uint64_t rows = variable->keyed->table.count + new_keys;
    bool ok = keyed_grow(store, batch, variable, rows, rows, error);
    device->end(batch);
    return ok;
}

static void keep_own_keys(const struct store *store, struct row_chunk *chunk)
{
    size_t kept = 0;
    for (size_t i = 0; i < chunk->count; i++)
        if (is_wanted(store, chunk, keys_of(chunk)[i]))
            chunk_move_row(chunk, i, kept++);
    chunk->count = kept;
}

static bool expect_keys(const struct store *store, const struct row_chunk *chunk,
                        struct error *error)
{
    struct key_table *table = &chunk->variable->keyed->table;
    int64_t *fresh = malloc((chunk->count + 1) * sizeof *fresh);
    if (!fresh)
        return fail_no_memory(error);
    size_t count = find_new_keys(store, chunk, fresh);
    bool ok = (count <= table->capacity - table->count ||
               fail(error, ERROR_DAMAGED, "its keys changed while they were being read")) &&
              (key_table_expect(table, fresh, count) || fail_no_memory(error));
    free(fresh);
    return ok;
}

bool rows_prepare_import(struct store *store, struct batch *batch, struct row_chunk *chunk,
                         struct row_import *import, struct error *error)
{
    *import = (struct row_import){chunk, batch};
    if (chunk->variable->keyed) {
        keep_own_keys(store, chunk);
        import->now = timestamp_as_note(policy_now(store, chunk->variable).now);
        if (chunk->set != ROWS_WAITING && !expect_keys(store, chunk, error))
            return false;
    }
    return batch->device->prepare_copies(batch, chunk->count * chunk->list.row_bytes, error);
}

/* A save under load may have a key twice, so each is added before the next is looked for. */
static void add_keys(const struct row_import *import, const int64_t *keys, size_t count,
                     uint32_t *rows)
{
    struct variable *variable = import->chunk->variable;
    struct row_ref made[KEY_BATCH];
    size_t made_count = 0;
    key_table_find(&variable->keyed->table, keys, count, rows);
    for (size_t i = 0; i < count; i++) {
        if (rows[i] == NO_ROW)
            key_table_find(&variable->keyed->table, &keys[i], 1, &rows[i]);
        if (rows[i] != NO_ROW)
            continue;
        rows[i] = keyed_add(variable->keyed, keys[i], import->now);
        made[made_count] = (struct row_ref){rows[i], made_count, (uint64_t)keys[i]};
        made_count++;
    }
    if (import->chunk->set == ROWS_WEIGHTS) /* new rows need the slots that the chunk lacks */
        keyed_fill(import->batch, variable, made, made_count);
}

static void import_keyed(const struct row_import *import, struct chunk_copy *copy)
{
    const struct row_chunk *chunk = import->chunk;
    const uint64_t *idle =
        chunk->set == ROWS_FULL ? (const uint64_t *)chunk->columns[chunk->list.keys + 1] : NULL;
    for (size_t first = 0; first < chunk->count; first += KEY_BATCH) {
        size_t length = batch_length(first, chunk->count);
        uint32_t rows[KEY_BATCH];
        add_keys(import, keys_of(chunk) + first, length, rows);
        for (size_t i = 0; i < length; i++) {
            chunk_copy_add(copy, first + i, (struct row_span){rows[i], 1});
            if (idle)
                key_set_note(&chunk->variable->keyed->table, rows[i],
                             note_before(import->now, idle[first + i]));
        }
    }
}

static void import_waiting(const struct row_chunk *chunk)
{
    struct keyed *keyed = chunk->variable->keyed;
    for (size_t i = 0; i < chunk->count; i++) {
        uint32_t row;
        key_table_find(&keyed->table, &keys_of(chunk)[i], 1, &row);
        if (row == NO_ROW)
            admission_set(&keyed->admission, keys_of(chunk)[i], (uint8_t)chunk->columns[1][i]);
    }
}

void rows_import(const struct row_import *import)
{
    const struct row_chunk *chunk = import->chunk;
    struct chunk_copy copy = {import->batch, chunk, .to_device = true};
    if (chunk->set == ROWS_WAITING)
        import_waiting(chunk);
    else if (chunk->variable->keyed)
        import_keyed(import, &copy);
    else
        chunk_copy_add_runs(&copy);
    chunk_copy_flush(&copy);
}
