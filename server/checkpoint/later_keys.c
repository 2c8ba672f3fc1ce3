#include "server/checkpoint/later_keys.h"

#include "server/store/catalog.h"

enum { KEY_BATCH = 1024 };

struct reading {
    struct later_keys *later;
    struct reader *reader;
    const struct store *store;
    const struct definition *definition;
    struct placement placement;
    uint32_t file; /* the reader's number for it */
    uint8_t number;
};

/* The steps and the ticks are added apart, and stop where an idle time would wrap round. */
static uint64_t add_idle(uint64_t a, uint64_t b)
{
    uint64_t steps = (a & UINT32_MAX) + (b & UINT32_MAX), ticks = (a >> 32) + (b >> 32);
    return (steps < INT32_MAX ? steps : INT32_MAX) | (ticks < INT32_MAX ? ticks : INT32_MAX) << 32;
}

/* With `rows`, it must have that many. */
static bool open_list(const struct reading *reading, const struct column *column,
                      const int64_t *rows, struct tensor_stream *stream, struct error *error)
{
    struct reader *reader = reading->reader;
    const struct tensor_entry *tensor =
        reader_find_column(reader, reading->file, reading->definition, column, error);
    if (!tensor)
        return false;
    stream_open(stream, reader, reading->file, tensor);
    reader->progress->total_bytes += tensor->bytes;
    return !rows || tensor->shape[0] == *rows ||
           fail(error, ERROR_DAMAGED, "tensor '%s' of %s has the wrong length", tensor->name,
                reader_path(reader, reading->file));
}

static bool make_room(struct later_keys *later)
{
    uint32_t capacity = later->table.capacity;
    if (later->table.count < capacity)
        return true;
    if (capacity > UINT32_MAX / 2)
        return false;
    capacity += capacity / 2 + KEY_BATCH;
    struct later_key *keys = reallocarray(later->keys, capacity, sizeof *keys);
    if (keys)
        later->keys = keys;
    return keys && key_table_grow(&later->table, capacity);
}

/* The files come newest first, so what is said first of a key stands. */
static bool note_key(const struct reading *reading, int64_t key, const uint64_t *idle)
{
    struct later_keys *later = reading->later;
    if (!store_owns(reading->store, reading->placement, (uint64_t)key))
        return true;
    uint32_t row;
    key_table_find(&later->table, &key, 1, &row);
    if (row == NO_ROW) {
        if (!make_room(later) || !key_table_expect(&later->table, &key, 1))
            return false;
        row = key_table_add(&later->table, key, 0);
        later->keys[row] = (struct later_key){0};
    }
    struct later_key *known = &later->keys[row];
    if (!idle && !known->stale_before)
        known->stale_before = reading->number;
    if (idle && !known->used_in) {
        known->used_in = reading->number;
        key_set_note(&later->table, row, add_idle(*idle, later->elapsed[reading->number]));
    }
    return true;
}

static bool read_keys(const struct reading *reading, bool used, struct error *error)
{
    struct tensor_stream key_stream, idle_stream;
    if (!open_list(reading, used ? &USED_KEYS : &STALE_KEYS, NULL, &key_stream, error) ||
        (used && !open_list(reading, &USED_IDLE, key_stream.tensor->shape, &idle_stream, error)))
        return false;
    for (uint64_t left = (uint64_t)key_stream.tensor->shape[0], count; left; left -= count) {
        int64_t keys[KEY_BATCH];
        uint64_t idle[KEY_BATCH];
        count = left < KEY_BATCH ? left : KEY_BATCH;
        if (!stream_read(&key_stream, keys, count * sizeof *keys, error) ||
            (used && !stream_read(&idle_stream, idle, count * sizeof *idle, error)))
            return false;
        for (size_t i = 0; i < count; i++)
            if (!note_key(reading, keys[i], used ? &idle[i] : NULL))
                return fail_no_memory(error);
    }
    return stream_check(&key_stream, error) && (!used || stream_check(&idle_stream, error));
}

bool later_keys_read(struct later_keys *later, struct reader *reader, uint32_t shard, size_t depth,
                     const struct store *store, const struct definition *saved,
                     struct placement placement, struct error *error)
{
    *later = (struct later_keys){0};
    key_table_init(&later->table);
    for (size_t number = depth; number; number--) {
        struct reading reading = {later,          reader,    store,
                                  saved,          placement, reader_file(shard, depth - number),
                                  (uint8_t)number};
        struct tensor_stream stream;
        uint64_t elapsed;
        if (!read_keys(&reading, false, error) || !read_keys(&reading, true, error) ||
            !open_list(&reading, &ELAPSED, &(int64_t){1}, &stream, error) ||
            !stream_read(&stream, &elapsed, sizeof elapsed, error) || !stream_check(&stream, error))
            return false;
        later->elapsed[number - 1] = add_idle(later->elapsed[number], elapsed);
    }
    return true;
}

void later_keys_apply(const struct later_keys *later, size_t file, struct row_chunk *chunk,
                      size_t first_column, size_t end_column)
{
    const int64_t *keys = (const int64_t *)chunk->columns[chunk->list.keys];
    uint64_t *idle =
        end_column > chunk->list.keys + 1 ? (uint64_t *)chunk->columns[chunk->list.keys + 1] : NULL;
    uint32_t rows[KEY_BATCH];
    size_t kept = 0;
    for (size_t i = 0; i < chunk->count; i++) {
        size_t left = chunk->count - i;
        if (i % KEY_BATCH == 0)
            key_table_find(&later->table, keys + i, left < KEY_BATCH ? left : KEY_BATCH, rows);
        uint32_t row = rows[i % KEY_BATCH];
        struct later_key known = row == NO_ROW ? (struct later_key){0} : later->keys[row];
        if (known.stale_before > file)
            continue;
        if (idle)
            idle[i] = known.used_in > file ? key_note(&later->table, row)
                                           : add_idle(idle[i], later->elapsed[file]);
        for (size_t c = first_column; kept != i && c < end_column; c++) {
            size_t bytes = chunk->list.columns[c].row_bytes;
            memcpy(chunk->columns[c] + kept * bytes, chunk->columns[c] + i * bytes, bytes);
        }
        kept++;
    }
    chunk->count = kept;
}

void later_keys_free(struct later_keys *later)
{
    key_table_free(&later->table);
    free(later->keys);
}
