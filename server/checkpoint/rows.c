#include "server/checkpoint/rows.h"

void row_source_init(struct row_source *source)
{
    const struct store_config *config = &source->store->config;
    cluster_map_init(&source->saved_map, source->reader->manifest->shard_count);
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++)
        if (config->map.owners[partition] == config->shard)
            source->shares_partitions[source->saved_map.owners[partition]] = true;
}

/* Without walking the rows, whose number may be a lie. So on the same layout, only its own file. */
static bool may_have_rows(const struct row_source *source, struct placement from,
                          struct placement to, uint32_t shard)
{
    const struct store_config *config = &source->store->config;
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

struct scatter {
    struct store *store;
    struct run_cursor saved; /* the rows of the file that are still to come */
    struct row_copy copy;    /* neighbours in both the file and the array, not copied yet */
};

static bool flush(struct scatter *scatter, struct error *error)
{
    bool ok = !scatter->copy.count || variable_copy_rows(scatter->store, &scatter->copy, error);
    scatter->copy.count = 0;
    return ok;
}

static bool add_rows(struct scatter *scatter, char *rows, uint64_t first, uint64_t count,
                     struct error *error)
{
    struct row_copy *copy = &scatter->copy;
    bool follows = copy->count && first == copy->first + copy->count &&
                   rows == (char *)copy->host + copy->count * copy->arrays->row_bytes;
    if (!follows) {
        if (!flush(scatter, error))
            return false;
        copy->first = first;
        copy->host = rows;
    }
    copy->count += count;
    return true;
}

static bool scatter_rows(void *context, void *rows, uint64_t count, struct error *error)
{
    struct scatter *scatter = context;
    const struct store_config *config = &scatter->store->config;
    const struct variable *variable = scatter->copy.variable;
    size_t row_bytes = scatter->copy.arrays->row_bytes;
    for (uint64_t done = 0, run; done < count; done += run) {
        run = run_cursor_next(&scatter->saved, count - done);
        uint64_t begin = scatter->saved.row - run;
        struct run_cursor own = {variable->definition.placement, &config->map, config->shard, begin,
                                 begin + run};
        for (uint64_t length; (length = run_cursor_next(&own, UINT64_MAX));) {
            uint64_t row = own.row - length;
            if (!add_rows(scatter, (char *)rows + (done + row - begin) * row_bytes,
                          row_index_local(&variable->index, row), length, error))
                return false;
        }
    }
    return flush(scatter, error);
}

static bool read_array(struct row_source *source, struct run_cursor runs, struct variable *variable,
                       const struct array *array, enum rows_action action, struct error *error)
{
    struct reader *reader = source->reader;
    const struct tensor_entry *tensor =
        reader_find_array(reader, runs.shard, &variable->definition, array, error);
    if (!tensor)
        return false;
    if (action != ROWS_CHECK_SHAPES) {
        struct scatter scatter = {source->store, runs, {variable, array, 1, .to_device = true}};
        return reader_stream(reader, runs.shard, tensor, array->row_bytes,
                             action == ROWS_LOAD ? scatter_rows : NULL, &scatter, error);
    }
    reader->progress->total_bytes += tensor->bytes;
    uint64_t rows = (uint64_t)tensor->shape[0];
    return count_rows(runs, rows) == rows ||
           fail(error, ERROR_DAMAGED,
                "tensor '%s' of %s has %" PRIu64
                " rows, which is not what the manifest's shape gives it",
                tensor->name, reader->files[runs.shard].path, rows);
}

/* Or else a shape with too few rows could pass, by leaving a file out altogether. */
static bool check_has_none(const struct reader *reader, uint32_t shard,
                           const struct definition *definition, const struct array *weights,
                           struct error *error)
{
    const struct saved_file *file = &reader->manifest->files[shard];
    struct arena arena = {0};
    const char *name = tensor_of(definition, weights, 0, &arena).name;
    bool ok =
        (name || fail_no_memory(error)) &&
        (!json_object_get(file->checksums, name) ||
         fail(error, ERROR_DAMAGED,
              "%s has tensor '%s', to which the manifest's shape gives no rows", file->name, name));
    arena_free(&arena);
    return ok;
}

bool rows_read(struct row_source *source, struct row_target *target, enum rows_action action,
               struct error *error)
{
    const struct saved_variable *saved = target->saved;
    struct variable *variable = target->variable;
    struct array_list list = variable_arrays(variable);
    for (uint32_t shard = 0; shard < source->saved_map.shard_count; shard++) {
        struct run_cursor runs = {saved->placement, &source->saved_map, shard, 0,
                                  saved->definition.rows};
        if (!may_have_rows(source, saved->placement, variable->definition.placement, shard))
            continue;
        if (!saved->definition.keyed && !count_rows(runs, 0)) {
            if (action == ROWS_CHECK_SHAPES &&
                !check_has_none(source->reader, shard, &saved->definition, list.arrays, error))
                return false;
            continue;
        }
        source->needed[shard] = true;
        if (action == ROWS_NAME_FILES)
            continue;
        if (saved->definition.keyed && !keyed_rows_read(source, shard, target, action, error))
            return false;
        for (size_t a = 0; !saved->definition.keyed && a < target_array_count(target); a++)
            if (!read_array(source, runs, variable, &list.arrays[a], action, error))
                return false;
    }
    return true;
}
