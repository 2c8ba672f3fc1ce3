#include "server/checkpoint/save.h"

#include "server/checkpoint/checksum.h"
#include "server/checkpoint/files.h"
#include "server/checkpoint/keyed_save.h"
#include "server/store/step.h"

/* What goes into the file of one variable. */
struct listed {
    const struct tensor_entry *entries; /* NULL if the shard has none of it */
    struct key_census census;
};

struct saving {
    struct store *store;
    const struct save_request *request;
    struct task_progress *progress;
    struct arena arena;
    struct variable_list variables;
    struct listed *listed;     /* one for each of those */
    struct tensor_table table; /* each variable's arrays in turn, and then the attachments */
    struct file file;
    json_t *checksums;
    json_t *descriptions;
};

/* Two shards describe every variable, so that it is missed if its only shard has lost it. */
static bool is_saved(const struct saving *saving, const struct variable *variable)
{
    const struct store_config *config = &saving->store->config;
    return saving->request->kind == CHECKPOINT_SHUTDOWN || config->shard < 2 ||
           placement_has_shard(variable->definition.placement, &config->map, config->shard);
}

static bool list_arrays(struct saving *saving, const struct variable *variable,
                        const struct array *arrays, size_t count, uint64_t rows)
{
    struct tensor_table *table = &saving->table;
    for (size_t a = 0; a < count; a++) {
        table->entries[table->count] =
            tensor_of(&variable->definition, &arrays[a], rows, &saving->arena);
        if (!table->entries[table->count++].name)
            return false;
    }
    return true;
}

/* A keyed variable has its tensors even with no rows, since nothing else says how many it had. */
static bool list_variable(struct saving *saving, struct variable *variable, struct listed *listed)
{
    const struct store_config *config = &saving->store->config;
    if (variable->keyed
            ? !placement_has_shard(variable->definition.placement, &config->map, config->shard)
            : !variable->local_rows)
        return true;
    listed->entries = saving->table.entries + saving->table.count;
    struct array_list list = variable_arrays(variable);
    if (!variable->keyed)
        return list_arrays(saving, variable, list.arrays, list.count, variable->local_rows);
    struct key_census *census = &listed->census;
    return census_take(variable, &saving->arena, census) &&
           list_arrays(saving, variable, list.arrays, list.count, census->row_count) &&
           list_arrays(saving, variable, key_arrays, KEY_ARRAY_COUNT, census->row_count) &&
           (!definition_admits(&variable->definition) ||
            list_arrays(saving, variable, waiting_arrays, WAITING_ARRAY_COUNT,
                        census->waiting_count));
}

static bool list_tensors(struct saving *saving)
{
    const struct save_request *request = saving->request;
    struct tensor_table *table = &saving->table;
    size_t count = saving->variables.count;
    table->entries = arena_array(&saving->arena, count * MAX_TENSORS + request->attachment_count,
                                 sizeof *table->entries);
    saving->listed = arena_zeros(&saving->arena, count, sizeof *saving->listed);
    bool ok = table->entries && saving->listed;
    for (size_t i = 0; ok && i < count; i++)
        ok = list_variable(saving, saving->variables.variables[i], &saving->listed[i]);
    for (size_t i = 0; ok && i < request->attachment_count; i++)
        table->entries[table->count++] = (struct tensor_entry){request->attachments[i].name, "U8",
                                                               &request->attachments[i].count, 1};
    return ok;
}

/* All arrays' share of some rows is copied at one moment, so each row agrees with its slots. */
static bool write_rows(struct saving *saving, struct variable *variable,
                       const struct listed *listed, struct error *error)
{
    struct array_list list = variable_arrays(variable);
    size_t tensor_count = list.count + (variable->keyed ? KEY_ARRAY_COUNT : 0);
    size_t row_bytes[MAX_TENSORS];
    size_t all_bytes = 0;
    XXH3_state_t hashes[MAX_TENSORS];
    for (size_t a = 0; a < tensor_count; a++) {
        row_bytes[a] = (a < list.count ? list.arrays[a] : key_arrays[a - list.count]).row_bytes;
        all_bytes += row_bytes[a];
        XXH3_64bits_reset(&hashes[a]);
    }
    uint64_t end = variable->keyed ? listed->census.end : variable->local_rows;
    uint64_t most = rows_in_buffer(all_bytes);
    char *buffer = malloc((most < end ? most : end) * all_bytes + 1);
    bool ok = buffer || fail_no_memory(error);
    for (uint64_t first = 0, written = 0; ok && first < end; first += most) {
        uint64_t count = end - first < most ? end - first : most;
        struct row_copy copy = {variable, list.arrays, list.count, first, count, buffer};
        ok = variable->keyed ? census_copy(saving->store, &listed->census, &copy, &count, error)
                             : variable_copy_rows(saving->store, &copy, error);
        const char *rows = buffer;
        for (size_t a = 0; ok && a < tensor_count; rows += copy.count * row_bytes[a++]) {
            XXH3_64bits_update(&hashes[a], rows, count * row_bytes[a]);
            ok = file_write(&saving->file, rows, count * row_bytes[a],
                            listed->entries[a].offset + written * row_bytes[a], error);
        }
        written += count;
        ok = ok && task_progress_advance(saving->progress, count * all_bytes, error);
    }
    free(buffer);
    for (size_t a = 0; a < tensor_count; a++)
        json_put(&saving->checksums, listed->entries[a].name,
                 json_hex(XXH3_64bits_digest(&hashes[a])));
    return ok;
}

static bool write_whole(struct saving *saving, const struct tensor_entry *entry, const void *bytes,
                        struct error *error)
{
    json_put(&saving->checksums, entry->name, json_hex(XXH3_64bits(bytes, entry->bytes)));
    saving->progress->done_bytes += entry->bytes;
    return file_write(&saving->file, bytes, entry->bytes, entry->offset, error);
}

static bool write_variable(struct saving *saving, struct variable *variable,
                           const struct listed *listed, struct error *error)
{
    if (!write_rows(saving, variable, listed, error))
        return false;
    if (!definition_admits(&variable->definition))
        return true;
    const struct tensor_entry *waiting =
        listed->entries + variable_arrays(variable).count + KEY_ARRAY_COUNT;
    return write_whole(saving, &waiting[0], listed->census.waiting_keys, error) &&
           write_whole(saving, &waiting[1], listed->census.waiting_pushes, error);
}

static bool write_tensors(struct saving *saving, struct error *error)
{
    for (size_t i = 0; i < saving->variables.count; i++) {
        struct variable *variable = saving->variables.variables[i];
        if (saving->listed[i].entries &&
            !write_variable(saving, variable, &saving->listed[i], error))
            return false;
        /* After the rows, so that the step count covers every push that is in them. */
        struct progress progress = variable_progress(variable);
        if (is_saved(saving, variable))
            json_append(&saving->descriptions, description_write(&variable->definition, &progress));
    }
    size_t count = saving->request->attachment_count;
    const struct tensor_entry *entries = saving->table.entries + saving->table.count - count;
    for (size_t i = 0; i < count; i++)
        if (!write_whole(saving, &entries[i], saving->request->attachments[i].bytes, error))
            return false;
    return true;
}

static json_t *write_file(struct saving *saving, struct error *error)
{
    const struct save_request *request = saving->request;
    const struct store_config *config = &saving->store->config;
    size_t head_bytes;
    uint64_t file_bytes;
    char *head = safetensors_lay_out(saving->table, &head_bytes, &file_bytes, error);
    if (!head)
        return NULL;
    saving->progress->total_bytes = file_bytes - head_bytes;
    uint64_t head_checksum = XXH3_64bits(head, head_bytes);
    bool ok =
        file_create(path_join(request->directory, request->file_name).text, &saving->file, error) &&
        file_write(&saving->file, head, head_bytes, 0, error) && write_tensors(saving, error) &&
        file_sync(&saving->file, error) && directory_sync(request->directory, error);
    free(head);
    if (!ok)
        return NULL;
    json_t *part = manifest_begin(request->kind, request->time_us, config->map.shard_count);
    json_put(&part, "variables", json_incref(saving->descriptions));
    json_put(&part, "files",
             json_pack("[{si ss sI so sO}]", "shard", (int)config->shard, "name",
                       request->file_name, "bytes", (json_int_t)file_bytes, "head_checksum",
                       json_hex(head_checksum), "checksums", saving->checksums));
    if (!part)
        (void)fail_no_memory(error);
    return part;
}

json_t *save_part(struct store *store, const struct save_request *request,
                  struct task_progress *progress, struct error *error)
{
    struct saving saving = {store, request, progress, .checksums = json_object(),
                            .descriptions = json_array()};
    bool listed = (catalog_acquire_all(store, &saving.variables) && list_tensors(&saving)) ||
                  fail_no_memory(error);
    json_t *part = listed ? write_file(&saving, error) : NULL;
    file_close(&saving.file);
    json_decref(saving.checksums);
    json_decref(saving.descriptions);
    variable_list_release(store, &saving.variables);
    arena_free(&saving.arena);
    return part;
}
