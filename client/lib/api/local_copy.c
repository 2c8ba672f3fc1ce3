#include "client/lib/api/local_copy.h"

#include <stdlib.h>
#include <string.h>

#include "client/lib/routing/rows.h"
#include "common/locks.h"
#include "common/pages.h"
#include "kernels/initial_row.h"

enum { BATCH = 256 /* rows for each hold of the lock */, PREFETCH_AHEAD = 8, PREFETCH_BYTES = 256 };

bool local_copy_init(struct local_copy *copy, const paramd_variable *variable, enum dtype dtype)
{
    *copy = (struct local_copy){variable, NULL, {dtype, variable->format.width}};
    fair_rwlock_init(&copy->lock);
    if (!variable->placement.keyed) {
        copy->bytes = variable->rows * row_bytes(copy->format) + 1;
        return (copy->rows = pages_allocate(copy->bytes));
    }
    if ((copy->keys = malloc(sizeof *copy->keys)))
        key_table_init(copy->keys);
    return copy->keys;
}

bool local_copy_resize(struct local_copy *copy, const paramd_variable *resized)
{
    size_t bytes = resized->rows * row_bytes(copy->format) + 1;
    pthread_rwlock_wrlock(&copy->lock);
    char *rows = bytes > copy->bytes ? pages_grow(copy->rows, copy->bytes, bytes) : copy->rows;
    if (rows) {
        copy->rows = rows;
        copy->bytes = bytes > copy->bytes ? bytes : copy->bytes;
        copy->resized = resized;
    }
    pthread_rwlock_unlock(&copy->lock);
    return rows;
}

void local_copy_free(struct local_copy *copy)
{
    pages_free(copy->rows, copy->bytes);
    if (copy->keys)
        key_table_free(copy->keys);
    free(copy->keys);
}

static size_t batch_of(size_t left)
{
    return left < BATCH ? left : BATCH;
}

/* A fixed-size variable may have more rows than 32 bits can count. */
static void find_rows(const struct local_copy *copy, const int64_t *ids, size_t count, char **rows)
{
    uint32_t numbers[BATCH];
    if (copy->keys)
        key_table_find(copy->keys, ids, count, numbers);
    size_t bytes = row_bytes(copy->format);
    for (size_t i = 0; i < count; i++)
        rows[i] = !copy->keys            ? copy->rows + (uint64_t)ids[i] * bytes
                  : numbers[i] == NO_ROW ? NULL
                                         : copy->rows + numbers[i] * bytes;
}

static void prefetch_ahead(char *const *rows, size_t index, size_t count, size_t bytes)
{
    const char *row = index + PREFETCH_AHEAD < count ? rows[index + PREFETCH_AHEAD] : NULL;
    for (size_t offset = 0; row && offset < bytes && offset < PREFETCH_BYTES; offset += 64)
        __builtin_prefetch(row + offset);
}

static bool reserve_rows(struct local_copy *copy, uint64_t rows)
{
    if (rows <= copy->keys->capacity)
        return true;
    rows += rows / 8;
    size_t bytes = pages_round(rows * row_bytes(copy->format));
    char *grown =
        rows < NO_ROW && bytes >= copy->bytes ? pages_grow(copy->rows, copy->bytes, bytes) : NULL;
    if (!grown)
        return false;
    copy->rows = grown;
    copy->bytes = bytes;
    return key_table_grow(copy->keys, (uint32_t)rows);
}

static bool add_keys(struct local_copy *copy, const int64_t *keys, size_t count)
{
    uint32_t rows[BATCH];
    int64_t fresh[BATCH];
    size_t fresh_count = 0;
    key_table_find(copy->keys, keys, count, rows);
    for (size_t i = 0; i < count; i++) {
        if (rows[i] == NO_ROW)
            fresh[fresh_count++] = keys[i];
        else
            key_set_note(copy->keys, rows[i], copy->snapshot);
    }
    if (fresh_count && (!reserve_rows(copy, copy->keys->count + (uint64_t)fresh_count) ||
                        !key_table_expect(copy->keys, fresh, fresh_count)))
        return false;
    for (size_t i = 0; i < fresh_count; i++)
        key_table_add(copy->keys, fresh[i], copy->snapshot);
    return true;
}

static bool put_rows(struct local_copy *copy, const int64_t *ids, size_t count, const char *values)
{
    if (copy->keys && !add_keys(copy, ids, count))
        return false;
    char *rows[BATCH];
    size_t bytes = row_bytes(copy->format);
    find_rows(copy, ids, count, rows);
    for (size_t i = 0; i < count; i++) {
        prefetch_ahead(rows, i, count, bytes);
        if (rows[i])
            memcpy(rows[i], values + i * bytes, bytes);
    }
    return true;
}

static void remove_keys(struct local_copy *copy, const int64_t *keys, size_t count)
{
    uint32_t rows[BATCH];
    key_table_find(copy->keys, keys, count, rows);
    for (size_t i = 0; i < count; i++)
        if (rows[i] != NO_ROW && bit_at(copy->keys->taken, rows[i]))
            key_table_remove(copy->keys, rows[i]);
}

/* Those that the snapshot lacked. */
static void remove_leftovers(struct local_copy *copy)
{
    struct key_table *keys = copy->keys;
    for (uint32_t row = key_table_next(keys, 0); row < keys->end;
         row = key_table_next(keys, row + 1)) {
        if (key_note(keys, row) != copy->snapshot) {
            pthread_rwlock_wrlock(&copy->lock);
            key_table_remove(keys, row);
            pthread_rwlock_unlock(&copy->lock);
        }
    }
}

bool local_copy_apply(struct local_copy *copy, const struct paramd_changes *changes)
{
    copy->snapshot += changes->starts_over;
    for (size_t done = 0; done < changes->deleted_count; done += BATCH) {
        pthread_rwlock_wrlock(&copy->lock);
        remove_keys(copy, changes->deleted + done, batch_of(changes->deleted_count - done));
        pthread_rwlock_unlock(&copy->lock);
    }
    bool ok = true;
    for (size_t done = 0; ok && done < changes->id_count; done += BATCH) {
        pthread_rwlock_wrlock(&copy->lock);
        ok = put_rows(copy, changes->ids + done, batch_of(changes->id_count - done),
                      (const char *)changes->values + done * row_bytes(copy->format));
        pthread_rwlock_unlock(&copy->lock);
    }
    if (ok && changes->ends_snapshot && copy->keys)
        remove_leftovers(copy);
    if (changes->ends_snapshot && copy->resized)
        copy->variable = copy->resized;
    return ok;
}

uint64_t local_copy_rows(const struct local_copy *copy)
{
    return copy->keys ? copy->keys->count : copy->variable->rows;
}

/* `scratch` has room for two rows of doubles. It is rounded as a row that was sent would be. */
static const char *initial_value(const struct local_copy *copy, int64_t key, char *scratch)
{
    enum dtype exact = dtype_arithmetic(copy->variable->format.dtype);
    size_t width = copy->format.width;
    char *rounded = scratch + width * sizeof(double);
    initial_row(&copy->variable->init, exact == DTYPE_F64 ? PRECISION_F64 : PRECISION_F32, width,
                (uint64_t)key, scratch);
    values_convert(scratch, exact, rounded, copy->format.dtype, width);
    return rounded;
}

static void read_batch(struct local_copy *copy, const struct paramd_lookup *lookup,
                       const int64_t *ids, size_t first, size_t count, char *scratch)
{
    struct row_format to = {(enum dtype)lookup->dtype, copy->format.width};
    char *rows[BATCH];
    pthread_rwlock_rdlock(&copy->lock);
    find_rows(copy, ids, count, rows);
    for (size_t i = 0; i < count; i++) {
        prefetch_ahead(rows, i, count, row_bytes(copy->format));
        values_convert(rows[i] ? rows[i] : initial_value(copy, ids[i], scratch), copy->format.dtype,
                       (char *)lookup->values + (first + i) * row_bytes(to), to.dtype, to.width);
        if (lookup->found)
            lookup->found[first + i] = rows[i];
    }
    pthread_rwlock_unlock(&copy->lock);
}

bool local_copy_look_up(struct local_copy *copy, const struct paramd_lookup *lookup,
                        struct error *error)
{
    struct arena arena = {0};
    struct chosen_rows chosen;
    const paramd_variable *variable = copy->variable;
    bool ok =
        dtype_check((enum dtype)lookup->dtype, variable->format.dtype, error) &&
        rows_count(variable, lookup->rows, &chosen, error) &&
        buffer_check(lookup->values, lookup->count, chosen.count, copy->format.width, error) &&
        (!rows_have_ids(lookup->rows) ||
         rows_read_ids(variable, lookup->rows, &arena, &chosen, error));
    char *scratch =
        ok && copy->keys ? arena_array(&arena, 2 * copy->format.width, sizeof(double)) : NULL;
    ok = ok && (scratch || !copy->keys || fail_no_memory(error));
    for (size_t done = 0; ok && done < chosen.count; done += BATCH) {
        size_t count = batch_of(chosen.count - done);
        int64_t run[BATCH];
        for (size_t i = 0; !chosen.ids && i < count; i++)
            run[i] = (int64_t)(chosen.first + done + i);
        read_batch(copy, lookup, chosen.ids ? chosen.ids + done : run, done, count, scratch);
    }
    arena_free(&arena);
    return ok;
}
