/* The export of rows.h. */
#include <assert.h>

#include "server/store/chunk_copy.h"
#include "server/store/keyed/eviction.h"

enum { COUNTED_BUCKETS = 1 << 14 /* under one hold of the locks */ };

static void list_waiting(struct row_export *export)
{
    struct keyed *keyed = export->variable->keyed;
    const struct admission *admission = &keyed->admission;
    uint64_t *count = &export->rows[ROWS_WAITING];
    for (size_t first = 0; first < admission->bucket_count; first += COUNTED_BUCKETS) {
        keyed_hold(keyed);
        for (size_t b = first; b < first + COUNTED_BUCKETS && b < admission->bucket_count; b++) {
            for (size_t at = 0; at < BUCKET_KEYS; at++) {
                if (admission->buckets[b].pushes[at] &&
                    keyed_owns(keyed, admission->buckets[b].keys[at])) {
                    export->waiting_keys[*count] = admission->buckets[b].keys[at];
                    export->waiting_pushes[(*count)++] = admission->buckets[b].pushes[at];
                }
            }
        }
        keyed_release(keyed);
    }
}

/* The counts come first, or a key that is admitted between the two would be in neither. */
static bool snapshot_keys(struct row_export *export, struct arena *arena)
{
    struct keyed *keyed = export->variable->keyed;
    size_t most = keyed->admission.bucket_count * BUCKET_KEYS;
    if (!(export->waiting_keys = arena_array(arena, most, sizeof *export->waiting_keys)) ||
        !(export->waiting_pushes = arena_array(arena, most, sizeof *export->waiting_pushes)))
        return false;
    list_waiting(export);
    keyed_hold(keyed);
    export->now = timestamp_as_note(policy_now(export->store, export->variable).now);
    export->end = keyed->table.end;
    export->rows[ROWS_FULL] = keyed->row_count;
    uint64_t *taken = arena_copy(arena, keyed->table.taken, (export->end + 63) / 64, sizeof *taken);
    for (uint64_t row = 0; taken && keyed->strays && row < export->end; row++)
        bit_put(taken, row, keyed_has_row(keyed, row));
    keyed_release(keyed);
    return (export->taken = taken);
}

bool rows_export_begin(struct row_export *export, struct store *store, struct variable *variable,
                       struct arena *arena)
{
    *export = (struct row_export){store, variable, .rows[ROWS_FULL] = variable->index.row_count};
    if (variable->keyed)
        keyed_pin(variable->keyed);
    return !variable->keyed || snapshot_keys(export, arena);
}

void rows_export_end(struct row_export *export)
{
    if (export->variable && export->variable->keyed)
        keyed_unpin(export->variable->keyed);
    export->variable = NULL;
}

static void export_fixed(struct row_export *export, struct chunk_copy *copy,
                         struct row_chunk *chunk)
{
    const struct store_config *config = &export->store->config;
    const struct definition *definition = &export->variable->definition;
    struct run_cursor ids = {definition->placement, &config->map, config->shard, export->next_id,
                             definition->rows};
    if (export->chosen)
        row_chunk_set_ids(chunk, export->chosen + export->done[ROWS_FULL]);
    else
        row_chunk_name_rows(chunk, &ids);
    export->next_id = ids.row;
    chunk_copy_add_runs(copy);
    chunk_copy_flush(copy);
}

static void export_key(const struct row_export *export, struct row_chunk *chunk, size_t position,
                       uint64_t row)
{
    const struct key_table *table = &export->variable->keyed->table;
    struct timestamp now = {(uint32_t) export->now, (uint32_t)(export->now >> 32)};
    ((int64_t *)chunk->columns[chunk->list.keys])[position] = table->entries[row].key;
    ((uint64_t *)chunk->columns[chunk->list.keys + 1])[position] =
        timestamp_as_note(idle_for(key_note(table, (uint32_t)row), now));
}

static void export_chosen_keys(struct row_export *export, struct chunk_copy *copy,
                               struct row_chunk *chunk)
{
    const int64_t *rows = export->chosen + export->done[ROWS_FULL];
    keyed_hold(export->variable->keyed);
    for (size_t i = 0; i < chunk->count; i++) {
        chunk_copy_add(copy, i, (struct row_span){(uint64_t)rows[i], 1});
        export_key(export, chunk, i, (uint64_t)rows[i]);
    }
    chunk_copy_flush(copy);
    keyed_release(export->variable->keyed);
}

/* Copies the next stretch of stored rows whole, and then leaves out those that were free. */
static void export_keyed(struct row_export *export, struct chunk_copy *copy,
                         struct row_chunk *chunk)
{
    struct variable *variable = export->variable;
    while (!bit_at(export->taken, export->next_row))
        export->next_row++;
    uint64_t left = export->end - export->next_row;
    struct row_span rows = {export->next_row, left < chunk->capacity ? left : chunk->capacity};

    keyed_hold(variable->keyed);
    chunk_copy_add(copy, 0, rows);
    chunk_copy_flush(copy);
    for (size_t i = 0; i < rows.count; i++)
        export_key(export, chunk, i, rows.first + i);
    keyed_release(variable->keyed);

    chunk->count = 0;
    for (size_t i = 0; i < rows.count; i++)
        if (bit_at(export->taken, rows.first + i))
            chunk_move_row(chunk, i, chunk->count++);
    export->next_row += rows.count;
}

/* The rows that have keys among the next stored ones. */
static void export_from_place(struct row_export *export, struct chunk_copy *copy,
                              struct row_chunk *chunk, struct export_place *place)
{
    struct variable *variable = export->variable;
    struct keyed *keyed = variable->keyed;
    keyed_hold(keyed);
    export->now = timestamp_as_note(policy_now(export->store, variable).now);
    if (place->moves != variable->moves)
        *place = (struct export_place){.moves = variable->moves};
    chunk->count = 0;
    for (; chunk->count < chunk->capacity && place->next < keyed->table.end; place->next++) {
        if (!keyed_has_row(keyed, place->next))
            continue;
        chunk_copy_add(copy, chunk->count, (struct row_span){place->next, 1});
        export_key(export, chunk, chunk->count++, place->next);
    }
    chunk_copy_flush(copy);
    place->is_done = place->next >= keyed->table.end;
    keyed_release(keyed);
}

static bool export_arrays(struct row_export *export, struct row_chunk *chunk,
                          struct export_place *place, struct error *error)
{
    struct device *device = export->store->config.device;
    struct chunk_copy copy = {device->begin(device, error), chunk};
    if (!copy.batch)
        return false;
    bool ok = device->prepare_copies(copy.batch, chunk->capacity * chunk->list.row_bytes, error);
    if (ok && export->variable->keyed && place)
        export_from_place(export, &copy, chunk, place);
    else if (ok && export->variable->keyed)
        (export->chosen ? export_chosen_keys : export_keyed)(export, &copy, chunk);
    else if (ok)
        export_fixed(export, &copy, chunk);
    device->end(copy.batch);
    return ok;
}

bool rows_export(struct row_export *export, struct row_chunk *chunk, struct error *error)
{
    uint64_t done = export->done[chunk->set];
    uint64_t left = export->rows[chunk->set] - done;
    chunk->count = left < chunk->capacity ? left : chunk->capacity;
    if (!chunk->count)
        return true;
    if (chunk->set == ROWS_WAITING) {
        memcpy(chunk->columns[0], export->waiting_keys + done, chunk->count * sizeof(int64_t));
        memcpy(chunk->columns[1], export->waiting_pushes + done, chunk->count);
    } else if (!export_arrays(export, chunk, NULL, error)) {
        return false;
    }
    export->done[chunk->set] += chunk->count;
    return true;
}

bool rows_export_next(struct store *store, struct row_chunk *chunk, struct export_place *place,
                      uint64_t *now, struct error *error)
{
    assert(chunk->set == ROWS_FULL);
    const struct row_index *index = &chunk->variable->index;
    struct row_export export = {store, chunk->variable, .next_id = place->next};
    if (chunk->variable->keyed) {
        bool ok = export_arrays(&export, chunk, place, error);
        *now = export.now;
        return ok;
    }
    export.rows[ROWS_FULL] = index->row_count;
    export.done[ROWS_FULL] = row_index_ordinal(index, place->next);
    *now = 0;
    if (!rows_export(&export, chunk, error))
        return false;
    place->next = export.next_id;
    place->is_done = export.done[ROWS_FULL] == index->row_count;
    return true;
}
