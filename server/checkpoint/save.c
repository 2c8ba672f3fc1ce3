#include "server/checkpoint/save.h"

#include "server/checkpoint/checksum.h"
#include "server/checkpoint/files.h"
#include "server/store/step.h"

struct saving {
    struct store *store;
    const struct save_request *request;
    struct effort *effort;
    struct arena arena;
    struct variable_list variables;
    struct tensor_table table; /* each variable's arrays in turn, and then the attachments */
    struct file file;
    json_t *checksums;
    json_t *descriptions;
};

/* Two shards describe every variable, so that it is missed if its only shard has lost it. */
static bool is_saved(const struct saving *saving, const struct variable *variable)
{
    const struct store_config *config = &saving->store->config;
    struct shard_range owners = placement_shards(variable->definition.placement, &config->map);
    return saving->request->kind == CHECKPOINT_SHUTDOWN || config->shard < 2 ||
           (config->shard >= owners.first && config->shard < owners.end);
}

static bool list_tensors(struct saving *saving)
{
    const struct save_request *request = saving->request;
    struct tensor_table *table = &saving->table;
    table->entries = arena_array(&saving->arena,
                                 saving->variables.count * MAX_ARRAYS + request->attachment_count,
                                 sizeof *table->entries);
    bool ok = table->entries;
    for (size_t i = 0; ok && i < saving->variables.count; i++) {
        struct variable *variable = saving->variables.variables[i];
        struct array_list list = variable_arrays(variable);
        for (size_t a = 0; ok && variable->local_rows && a < list.count; a++) {
            table->entries[table->count] = tensor_of(&variable->definition, &list.arrays[a],
                                                     variable->local_rows, &saving->arena);
            ok = table->entries[table->count++].name;
        }
    }
    for (size_t i = 0; ok && i < request->attachment_count; i++)
        table->entries[table->count++] = (struct tensor_entry){request->attachments[i].name, "U8",
                                                               &request->attachments[i].count, 1};
    return ok;
}

/* All arrays' share of some rows is copied at one moment, so each row agrees with its slots. */
static bool write_rows(struct saving *saving, struct variable *variable,
                       const struct tensor_entry *entries, struct error *error)
{
    struct array_list list = variable_arrays(variable);
    uint64_t most = rows_in_buffer(list.row_bytes);
    char *buffer =
        malloc((most < variable->local_rows ? most : variable->local_rows) * list.row_bytes);
    XXH3_state_t hashes[MAX_ARRAYS];
    for (size_t a = 0; a < list.count; a++)
        XXH3_64bits_reset(&hashes[a]);
    bool ok = buffer || fail_no_memory(error);
    for (uint64_t first = 0; ok && first < variable->local_rows; first += most) {
        uint64_t count = variable->local_rows - first < most ? variable->local_rows - first : most;
        struct row_copy copy = {variable, list.arrays, list.count, first, count, buffer};
        ok = variable_copy_rows(saving->store, &copy, error);
        const char *rows = buffer;
        for (size_t a = 0; ok && a < list.count; a++) {
            size_t row_bytes = list.arrays[a].row_bytes;
            XXH3_64bits_update(&hashes[a], rows, count * row_bytes);
            ok = file_write(&saving->file, rows, count * row_bytes,
                            entries[a].offset + first * row_bytes, error);
            rows += count * row_bytes;
        }
        ok = ok && effort_advance(saving->effort, count * list.row_bytes, error);
    }
    free(buffer);
    for (size_t a = 0; a < list.count; a++)
        json_put(&saving->checksums, entries[a].name, json_hex(XXH3_64bits_digest(&hashes[a])));
    return ok;
}

static bool write_tensors(struct saving *saving, struct error *error)
{
    const struct tensor_entry *entry = saving->table.entries;
    for (size_t i = 0; i < saving->variables.count; i++) {
        struct variable *variable = saving->variables.variables[i];
        if (variable->local_rows && !write_rows(saving, variable, entry, error))
            return false;
        entry += variable->local_rows ? variable_arrays(variable).count : 0;
        /* After the rows, so that the step count covers every push that is in them. */
        struct progress progress = variable_progress(variable);
        if (is_saved(saving, variable))
            json_append(&saving->descriptions, description_write(&variable->definition, &progress));
    }
    for (size_t i = 0; i < saving->request->attachment_count; i++, entry++) {
        const void *bytes = saving->request->attachments[i].bytes;
        json_put(&saving->checksums, entry->name, json_hex(XXH3_64bits(bytes, entry->bytes)));
        if (!file_write(&saving->file, bytes, entry->bytes, entry->offset, error))
            return false;
    }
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
    saving->effort->total_bytes = file_bytes - head_bytes;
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

json_t *save_part(struct store *store, const struct save_request *request, struct effort *effort,
                  struct error *error)
{
    struct saving saving = {store, request, effort, .checksums = json_object(),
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
