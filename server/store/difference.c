#include "server/store/difference.h"

#include <stdlib.h>

#include "server/store/chunk_copy.h"
#include "server/store/keyed/eviction.h"

enum {
    SCANNED_ROWS = 1 << 15,   /* under one hold of the locks */
    FREE_LIST_BYTES = 1 << 20 /* a longer list must fit in the unused memory */
};

static uint64_t room_of(const struct variable *variable)
{
    return variable->keyed ? variable->keyed->table.capacity : variable->index.stored_rows;
}

/* A request reads the clock and notes its use under the index's lock, so none spans the mark. */
struct row_mark rows_mark(struct store *store, struct variable *variable, bool starts_noting)
{
    struct keyed *keyed = variable->keyed;
    struct changes *changes = &variable->changes;
    struct row_mark mark = {variable->serial, changes->rewrites};
    if (keyed) {
        pthread_rwlock_rdlock(&keyed->rows_lock);
        pthread_rwlock_wrlock(&keyed->index_lock);
        mark.now = timestamp_as_note(policy_now(store, variable).now);
    }
    struct follow_cursor round = {0};
    if ((starts_noting || changes_are_noted(changes)) &&
        changes_open_round(changes, &store->memory, room_of(variable), keyed, &round, &(bool){0},
                           &(struct error){0}))
        mark.cursor =
            (struct follow_cursor){round.history, round.until, .deletions = round.deletions};
    keyed_release(keyed);
    return mark;
}

static bool add(const struct row_difference *difference, struct number_list *list, int64_t number)
{
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 16;
        size_t bytes = capacity * sizeof *list->all;
        bool fits = bytes <= FREE_LIST_BYTES ||
                    memory_check_fits(&difference->store->memory, 4 * bytes, &(struct error){0});
        int64_t *all = fits ? realloc(list->all, bytes) : NULL;
        if (!all)
            return false;
        *list = (struct number_list){all, list->count, capacity};
    }
    list->all[list->count++] = number;
    return true;
}

/* A push that is several passes may change rows that it does not name. */
bool difference_begin(struct row_difference *difference, struct store *store,
                      struct variable *variable, struct row_mark from, struct row_mark to)
{
    *difference = (struct row_difference){store, variable, from, to,
                                          .elapsed = note_before(to.now, from.now)};
    if (from.serial != to.serial || from.rewrites != to.rewrites || !to.cursor.history ||
        variable->definition.push_rules.whole_tensor)
        return false;
    if (from.cursor.history)
        return from.cursor.history == to.cursor.history;
    difference->from.cursor = to.cursor;
    keyed_hold(variable->keyed);
    difference->compared_rows = room_of(variable);
    keyed_release(variable->keyed);
    return (difference->same = calloc(difference->compared_rows / 64 + 1, sizeof(uint64_t)));
}

/* Copies the rows that have the earlier chunk's ids or keys, and says where each is stored. */
static void copy_same_rows(struct chunk_copy *copy, const struct row_chunk *earlier,
                           uint32_t *key_rows, uint64_t *stored)
{
    struct variable *variable = earlier->variable;
    keyed_hold(variable->keyed);
    if (variable->keyed) {
        key_table_find(&variable->keyed->table,
                       (const int64_t *)earlier->columns[earlier->list.keys], earlier->count,
                       key_rows);
        for (size_t i = 0; i < earlier->count; i++)
            stored[i] = key_rows[i] == NO_ROW ? NO_ID : key_rows[i];
    }
    for (size_t r = 0, i = 0; r < earlier->run_count; r++)
        for (uint64_t at = 0; at < earlier->runs[r].count; at++)
            stored[i++] = row_index_stored(&variable->index, earlier->runs[r].first + at);
    for (size_t i = 0; i < earlier->count; i++)
        if (stored[i] != NO_ID)
            chunk_copy_add(copy, i, (struct row_span){stored[i], 1});
    chunk_copy_flush(copy);
    keyed_release(variable->keyed);
}

static bool is_same_row(const struct row_chunk *a, const struct row_chunk *b, size_t row)
{
    for (size_t i = 0; i < a->list.keys; i++) {
        size_t bytes = a->list.columns[i].row_bytes;
        if (memcmp(a->columns[i] + row * bytes, b->columns[i] + row * bytes, bytes) != 0)
            return false;
    }
    return true;
}

bool difference_compare(struct row_difference *difference, const struct row_chunk *earlier)
{
    struct device *device = difference->store->config.device;
    struct error error;
    struct arena arena = {0};
    struct row_chunk now;
    struct chunk_copy copy = {device->begin(device, &error), &now};
    uint32_t *key_rows = arena_array(&arena, earlier->count, sizeof *key_rows);
    uint64_t *stored = arena_zeros(&arena, earlier->count, sizeof *stored);
    bool ok = copy.batch && key_rows && stored &&
              row_chunk_init(&now, earlier->variable, ROWS_FULL, earlier->count, &arena) &&
              device->prepare_copies(copy.batch, now.capacity * now.list.row_bytes, &error);
    if (ok)
        copy_same_rows(&copy, earlier, key_rows, stored);
    if (copy.batch)
        device->end(copy.batch);
    for (size_t i = 0; ok && i < earlier->count; i++) {
        if (stored[i] == NO_ID)
            ok = add(difference, &difference->stale_keys,
                     ((const int64_t *)earlier->columns[earlier->list.keys])[i]);
        else if (stored[i] < difference->compared_rows)
            bit_put(difference->same, stored[i], is_same_row(earlier, &now, i));
    }
    arena_free(&arena);
    return ok;
}

static bool has_changed(const struct row_difference *difference, uint64_t row)
{
    if (difference->same)
        return row >= difference->compared_rows || !bit_at(difference->same, row);
    return changes_has_row(&difference->variable->changes, &difference->from.cursor, row);
}

static bool scan_fixed(struct row_difference *difference, uint64_t row)
{
    if (!has_changed(difference, row))
        return true;
    uint64_t id = row_index_id(&difference->variable->index, row);
    return id == NO_ID || add(difference, &difference->rows, (int64_t)id);
}

static struct timestamp note_as_timestamp(uint64_t note)
{
    return (struct timestamp){(uint32_t)note, (uint32_t)(note >> 32)};
}

/* Whether its idle time is other than the earlier one plus what has elapsed. */
static bool was_used_since(uint64_t note, struct timestamp then)
{
    return !idle_for(note, then).tick || (int32_t)((uint32_t)note - then.step) > 0;
}

/* A changed row's key is stale too, since the row may have another by the time it is exported. */
static bool scan_keyed(struct row_difference *difference, uint64_t row)
{
    const struct key_table *table = &difference->variable->keyed->table;
    if (!keyed_has_row(difference->variable->keyed, row))
        return true;
    int64_t key = table->entries[row].key;
    if (has_changed(difference, row))
        return add(difference, &difference->rows, (int64_t)row) &&
               add(difference, &difference->stale_keys, key);
    uint64_t note = key_note(table, (uint32_t)row);
    return !was_used_since(note, note_as_timestamp(difference->from.now)) ||
           (add(difference, &difference->used_keys, key) &&
            add(difference, &difference->used_idle,
                (int64_t)timestamp_as_note(idle_for(note, note_as_timestamp(difference->to.now)))));
}

static bool scan(struct row_difference *difference)
{
    const struct variable *variable = difference->variable;
    struct keyed *keyed = variable->keyed;
    bool ok = true;
    for (uint64_t row = 0, end = 1; ok && row < end;) {
        keyed_hold(keyed);
        end = keyed ? keyed->table.end : variable->index.stored_rows;
        uint64_t all = keyed ? keyed->row_count : variable->index.row_count;
        for (uint64_t stop = row + SCANNED_ROWS; ok && row < stop && row < end; row++)
            ok = keyed ? scan_keyed(difference, row) : scan_fixed(difference, row);
        keyed_release(keyed);
        ok = ok && difference->rows.count <= all / 2;
    }
    return ok;
}

/*
 * The deletions come last, so that they cover a changed row which went before the scan reached it.
 * Those since the later mark come again in the next difference, in case their rows are exported.
 */
bool difference_finish(struct row_difference *difference)
{
    struct variable *variable = difference->variable;
    if (!scan(difference))
        return false;
    struct follow_cursor cursor = difference->from.cursor;
    struct arena arena = {0};
    const int64_t *deleted = NULL;
    size_t count = 0;
    keyed_hold(variable->keyed);
    bool ok = changes_reach_back_to(&variable->changes, &cursor) &&
              (deleted = changes_take_deleted(&variable->changes, &cursor, &arena, &count));
    keyed_release(variable->keyed);
    for (size_t i = 0; ok && i < count; i++)
        ok = add(difference, &difference->stale_keys, deleted[i]);
    arena_free(&arena);
    return ok;
}

void difference_free(struct row_difference *difference)
{
    free(difference->rows.all);
    free(difference->stale_keys.all);
    free(difference->used_keys.all);
    free(difference->used_idle.all);
    free(difference->same);
    *difference = (struct row_difference){0};
}
