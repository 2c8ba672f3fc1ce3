#include "server/checkpoint/load_rows.h"

#include "server/checkpoint/later_keys.h"
#include "server/store/catalog.h"

void row_source_init(struct row_source *source)
{
    const struct store_config *config = &source->shard->store.config;
    source->saved_map = source->reader->manifest->map;
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++)
        if (config->map.owners[partition] == config->shard)
            source->shares_partitions[source->saved_map.owners[partition]] = true;
}

/* Without walking the rows, whose number may be a lie. So on the same layout, only its own file. */
static bool may_have_rows(const struct row_source *source, struct placement from,
                          struct placement to, uint32_t shard)
{
    const struct store_config *config = &source->shard->store.config;
    bool alike = from.salt == to.salt && from.block_shift == to.block_shift;
    return placement_has_shard(from, &source->saved_map, shard) &&
           placement_has_shard(to, &config->map, config->shard) &&
           (!alike || source->shares_partitions[shard]);
}

/* It stops once that is over `most`. */
static uint64_t count_rows(struct run_cursor runs, uint64_t most)
{
    uint64_t count = 0;
    for (uint64_t run; count <= most && (run = run_cursor_next(&runs, most + 1));)
        count += run;
    return count;
}

/* One set of a variable's rows in one file: a tensor for each column, read side by side. */
struct saved_rows {
    struct row_source *source;
    struct variable *variable;
    const struct definition *saved; /* whose name the tensors have */
    enum row_set set;
    struct run_cursor ids; /* of a fixed-size variable's rows on that shard */
    uint32_t file;         /* the reader's number for it */
    size_t number;         /* 0 for the file that has it whole, and then up through its changes */
    const struct later_keys *later; /* of a keyed variable that has changes */

    const struct tensor_entry *changed_ids; /* of a fixed-size variable's changes */
    struct column_list list;
    const struct tensor_entry *tensors[MAX_COLUMNS];
    uint64_t count;
};

static bool check_row_count(const struct saved_rows *rows, size_t column, struct error *error)
{
    const struct tensor_entry *tensor = rows->tensors[column];
    const char *path = reader_path(rows->source->reader, rows->file);
    uint64_t count = (uint64_t)tensor->shape[0];
    if (variable_definition(rows->variable)->keyed || rows->changed_ids)
        return count == rows->count ||
               fail(error, ERROR_DAMAGED, "tensor '%s' of %s does not have a row for each %s",
                    tensor->name, path, rows->changed_ids ? "id" : "key");
    return count_rows(rows->ids, count) == count ||
           fail(error, ERROR_DAMAGED,
                "tensor '%s' of %s has %" PRIu64
                " rows, which is not what the manifest's shape gives it",
                tensor->name, path, count);
}

static bool find_tensors(struct saved_rows *rows, struct error *error)
{
    const struct definition *definition = rows->saved;
    for (size_t i = 0; i < rows->list.count; i++)
        if (!(rows->tensors[i] = reader_find_column(rows->source->reader, rows->file, definition,
                                                    &rows->list.columns[i], error)))
            return false;
    rows->count = (uint64_t)rows->tensors[definition->keyed ? rows->list.keys : 0]->shape[0];
    if (definition->keyed || !rows->number)
        return true;
    rows->changed_ids =
        reader_find_column(rows->source->reader, rows->file, definition, &CHANGED_IDS, error);
    if (rows->changed_ids)
        rows->count = (uint64_t)rows->changed_ids->shape[0];
    return rows->changed_ids;
}

static bool check_shapes(const struct saved_rows *rows, struct error *error)
{
    for (size_t i = 0; i < rows->list.count; i++) {
        if (!check_row_count(rows, i, error))
            return false;
        rows->source->reader->progress->total_bytes += rows->tensors[i]->bytes;
    }
    rows->source->reader->progress->total_bytes += rows->changed_ids ? rows->changed_ids->bytes : 0;
    return true;
}

/* They are used before their checksum is known. */
static bool read_ids(const struct saved_rows *rows, struct tensor_stream *stream, int64_t *ids,
                     struct row_chunk *chunk, struct error *error)
{
    if (!stream_read(stream, ids, chunk->count * sizeof *ids, error))
        return false;
    for (size_t i = 0; i < chunk->count; i++)
        if ((uint64_t)ids[i] >= rows->ids.end ||
            placement_shard(rows->ids.placement, rows->ids.map, (uint64_t)ids[i]) !=
                rows->ids.shard)
            return fail(error, ERROR_DAMAGED, "tensor '%s' of %s has the stray id %" PRId64,
                        stream->tensor->name, reader_path(stream->reader, rows->file), ids[i]);
    row_chunk_set_ids(chunk, ids);
    return true;
}

enum chunk_use { CHUNK_CHECK, CHUNK_COUNT_KEYS, CHUNK_IMPORT };

/* Reads the columns from `first` to `end`. Their checksums are checked last. */
static bool read_chunks(struct saved_rows rows, size_t first, size_t end, enum chunk_use use,
                        uint64_t *new_keys, struct error *error)
{
    struct shard *shard = rows.source->shard;
    struct arena arena = {0};
    struct row_chunk chunk;
    struct tensor_stream streams[MAX_COLUMNS], id_stream;
    for (size_t i = first; i < end; i++)
        stream_open(&streams[i], rows.source->reader, rows.file, rows.tensors[i]);
    stream_open(&id_stream, rows.source->reader, rows.file, rows.changed_ids);
    int64_t *ids = NULL;
    bool ok = (row_chunk_init(&chunk, rows.variable, rows.set, rows.count, &arena) &&
               (!rows.changed_ids || (ids = arena_array(&arena, chunk.capacity, sizeof *ids)))) ||
              fail_no_memory(error);
    for (uint64_t done = 0; ok && done < rows.count; done += chunk.capacity) {
        chunk.count = rows.count - done < chunk.capacity ? rows.count - done : chunk.capacity;
        for (size_t i = first; ok && i < end; i++)
            ok = stream_read(&streams[i], chunk.columns[i],
                             chunk.count * rows.list.columns[i].row_bytes, error);
        ok = ok && (!ids || read_ids(&rows, &id_stream, ids, &chunk, error));
        if (ok && rows.later && rows.set != ROWS_WAITING)
            later_keys_apply(rows.later, rows.number, &chunk, first, end);
        if (ok && use == CHUNK_COUNT_KEYS)
            *new_keys += rows_count_new_keys(&shard->store, &chunk);
        if (ok && use == CHUNK_IMPORT && chunk.runs && !ids)
            row_chunk_name_rows(&chunk, &rows.ids);
        ok = ok && (use != CHUNK_IMPORT || restore_import(shard, &chunk, error));
    }
    arena_free(&arena);
    for (size_t i = first; ok && i < end; i++)
        ok = stream_check(&streams[i], error);
    return ok && (!rows.changed_ids || stream_check(&id_stream, error));
}

/* The keys are read once by themselves, so that it takes no more memory than was found to fit. */
static bool reserve_keys(const struct saved_rows *rows, struct error *error)
{
    size_t keys = rows->list.keys;
    uint64_t new_keys = 0;
    rows->source->reader->progress->total_bytes += rows->tensors[keys]->bytes;
    return read_chunks(*rows, keys, keys + 1, CHUNK_COUNT_KEYS, &new_keys, error) &&
           restore_reserve_keys(rows->source->shard, rows->variable, new_keys, error);
}

static bool read_set(struct saved_rows rows, struct restore_target *target, enum row_set set,
                     enum rows_action action, struct error *error)
{
    rows.set = set;
    rows.list = rows_columns(target->variable, set);
    bool makes_rows = variable_definition(target->variable)->keyed && set != ROWS_WAITING;
    if (!rows.list.count)
        return true;
    if (!find_tensors(&rows, error))
        return false;
    if (action == ROWS_CHECK_SHAPES)
        return check_shapes(&rows, error);
    if (action == ROWS_VERIFY)
        return read_chunks(rows, 0, rows.list.count, makes_rows ? CHUNK_COUNT_KEYS : CHUNK_CHECK,
                           &target->new_keys, error);
    return (!makes_rows || reserve_keys(&rows, error)) &&
           read_chunks(rows, 0, rows.list.count, CHUNK_IMPORT, NULL, error);
}

/* The file that has it whole, and then each that has changes. Only the last has who is waiting. */
static bool read_chain(struct row_source *source, const struct definition *definition,
                       struct restore_target *target, struct run_cursor ids,
                       enum rows_action action, struct error *error)
{
    size_t depth;
    if (!reader_count_changes(source->reader, ids.shard, definition, &depth, error))
        return false;
    struct saved_rows rows = {source, target->variable, definition, .ids = ids};
    struct later_keys later;
    bool ok = true;
    if (definition->keyed && depth && action != ROWS_CHECK_SHAPES) {
        rows.later = &later;
        ok = later_keys_read(&later, source->reader, ids.shard, depth, &source->shard->store,
                             definition, variable_definition(target->variable)->placement, error);
    }
    for (; ok && rows.number <= depth; rows.number++) {
        rows.file = reader_file(ids.shard, depth - rows.number);
        ok = read_set(rows, target, source->weights_only ? ROWS_WEIGHTS : ROWS_FULL, action, error);
    }
    ok = ok && (source->weights_only || read_set(rows, target, ROWS_WAITING, action, error));
    if (rows.later)
        later_keys_free(&later);
    return ok || (definition->keyed && fail_within(error, "variable '%s'", definition->name));
}

/* Or else a shape with too few rows could pass, by leaving a file out altogether. */
static bool check_has_none(const struct reader *reader, uint32_t shard,
                           const struct definition *saved, struct variable *variable,
                           struct error *error)
{
    struct column weights = rows_columns(variable, ROWS_WEIGHTS).columns[0];
    const struct saved_file *file = &reader->manifest->files[shard];
    struct arena arena = {0};
    const char *name = tensor_of(saved, &weights, 0, &arena).name;
    bool ok =
        (name || fail_no_memory(error)) &&
        (!json_object_get(file->checksums, name) ||
         fail(error, ERROR_DAMAGED,
              "%s has tensor '%s', to which the manifest's shape gives no rows", file->name, name));
    arena_free(&arena);
    return ok;
}

bool rows_read(struct row_source *source, const struct saved_variable *saved,
               struct restore_target *target, enum rows_action action, struct error *error)
{
    struct placement placement = variable_definition(target->variable)->placement;
    for (uint32_t shard = 0; shard < source->saved_map.shard_count; shard++) {
        struct run_cursor ids = {saved->placement, &source->saved_map, shard, 0,
                                 saved->definition.rows};
        if (!may_have_rows(source, saved->placement, placement, shard))
            continue;
        if (!saved->definition.keyed && !count_rows(ids, 0)) {
            if (action == ROWS_CHECK_SHAPES &&
                !check_has_none(source->reader, shard, &saved->definition, target->variable, error))
                return false;
            continue;
        }
        source->needed[shard] = true;
        if (action != ROWS_NAME_FILES &&
            !read_chain(source, &saved->definition, target, ids, action, error))
            return false;
    }
    return true;
}
