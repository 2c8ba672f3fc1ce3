#include "server/checkpoint/save.h"

#include "common/job.h"
#include "server/checkpoint/checksum.h"
#include "server/checkpoint/increment.h"
#include "server/store/catalog.h"
#include "server/store/finite.h"

/* Of each variable, in the order of the file. */
static const enum row_set saved_sets[] = {ROWS_FULL, ROWS_WAITING};
enum { SAVED_SET_COUNT = sizeof saved_sets / sizeof *saved_sets };

struct saving {
    struct store *store;
    const struct save_request *request;
    struct task_progress *progress;
    struct arena arena;
    struct variable_list variables;
    struct saved_part *parts; /* one for each of those */
    const struct base *base;  /* that it may build on, or NULL */
    struct base *next;
    struct tensor_table table; /* each variable's columns in turn, and then the attachments */
    size_t tensors_written;
    uint64_t not_finite; /* of the variable that is being written */
    struct file file;
    json_t *checksums;
    json_t *descriptions;
};

/* Two shards describe every variable, so that it is missed if its only shard has lost it. */
static bool is_saved(const struct saving *saving, const struct variable *variable)
{
    const struct store_config *config = &saving->store->config;
    return saving->request->kind == CHECKPOINT_SHUTDOWN || config->shard < 2 ||
           placement_has_shard(variable_definition(variable)->placement, &config->map,
                               config->shard);
}

/* A keyed variable has its tensors even with no rows, since nothing else says how many it had. */
static bool begin_part(struct saving *saving, struct variable *variable, struct saved_part *part)
{
    const struct store_config *config = &saving->store->config;
    const struct definition *definition = variable_definition(variable);
    if (!placement_has_shard(definition->placement, &config->map, config->shard))
        return true;
    /* First, so that whatever the export misses is after it. */
    struct row_mark mark = rows_mark(saving->store, variable, saving->request->incremental);
    if (!rows_export_begin(&part->export, saving->store, variable, &saving->arena))
        return false;
    part->export.now = mark.now;
    if (!definition->keyed && !part->export.rows[ROWS_FULL]) {
        part->export = (struct row_export){0};
        return true;
    }
    part->noted = &saving->next->variables[saving->next->variable_count++];
    *part->noted = (struct base_variable){mark, .is_whole = true};
    return true;
}

static bool list_tensor(struct saving *saving, const struct saved_part *part,
                        const struct column *column, uint64_t rows)
{
    struct tensor_entry *entry = &saving->table.entries[saving->table.count++];
    *entry = tensor_of(variable_definition(part->export.variable), column, rows, &saving->arena);
    return entry->name;
}

static bool list_part(struct saving *saving, const struct saved_part *part)
{
    bool ok = true;
    for (size_t s = 0; part->export.variable && s < SAVED_SET_COUNT; s++) {
        struct column_list list = rows_columns(part->export.variable, saved_sets[s]);
        for (size_t i = 0; ok && i < list.count; i++)
            ok = list_tensor(saving, part, &list.columns[i], part->export.rows[saved_sets[s]]);
    }
    struct change_lists lists = increment_lists(&part->difference);
    for (size_t i = 0; ok && i < lists.count; i++)
        ok = list_tensor(saving, part, lists.all[i].column, lists.all[i].count);
    return ok;
}

/* New ones are left out, or a variable that is dropped and created again could have its old rows on
 * only some shards. */
static void choose_variables(struct saving *saving)
{
    struct variable_list *list = &saving->variables;
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        struct variable_view view;
        variable_describe(list->variables[i], &view);
        if (view.ready_at <= saving->request->begun &&
            (!saving->request->job || job_has(saving->request->job, view.definition.name)))
            list->variables[kept++] = list->variables[i];
        else
            variable_release(saving->store, list->variables[i]);
    }
    list->count = kept;
}

static bool list_tensors(struct saving *saving)
{
    const struct save_request *request = saving->request;
    if (request->kind != CHECKPOINT_SHUTDOWN)
        choose_variables(saving);
    struct tensor_table *table = &saving->table;
    size_t count = saving->variables.count;
    size_t tensor_count = saving->base ? count * MAX_CHANGE_LISTS : 0;
    for (size_t i = 0; i < count; i++)
        for (size_t s = 0; s < SAVED_SET_COUNT; s++)
            tensor_count += rows_columns(saving->variables.variables[i], saved_sets[s]).count;
    table->entries = arena_array(&saving->arena, tensor_count + request->attachment_count,
                                 sizeof *table->entries);
    saving->parts = arena_zeros(&saving->arena, count, sizeof *saving->parts);
    saving->next = base_new(request->directory, count);
    bool ok = table->entries && saving->parts && saving->next;
    for (size_t i = 0; ok && i < count; i++)
        ok = begin_part(saving, saving->variables.variables[i], &saving->parts[i]);
    if (ok)
        increment_plan(saving->parts, count, saving->base, saving->next, request->file_name,
                       saving->progress);
    for (size_t i = 0; ok && i < count; i++)
        ok = list_part(saving, &saving->parts[i]);
    for (size_t i = 0; ok && i < request->attachment_count; i++)
        table->entries[table->count++] = (struct tensor_entry){request->attachments[i].name, "U8",
                                                               &request->attachments[i].count, 1};
    return ok;
}

/* The columns of one set are the file's next tensors, and are written side by side. */
static bool write_rows(struct saving *saving, struct row_export *export, enum row_set set,
                       struct error *error)
{
    const struct tensor_entry *entries = saving->table.entries + saving->tensors_written;
    struct arena arena = {0};
    struct row_chunk chunk;
    bool ok = row_chunk_init(&chunk, export->variable, set, export->rows[set], &arena) ||
              fail_no_memory(error);
    XXH3_state_t hashes[MAX_COLUMNS];
    for (size_t i = 0; i < chunk.list.count; i++)
        XXH3_64bits_reset(&hashes[i]);
    for (uint64_t written = 0; ok && written < export->rows[set]; written += chunk.count) {
        ok = rows_export(export, &chunk, error);
        saving->not_finite += ok ? row_chunk_count_not_finite(&chunk) : 0;
        for (size_t i = 0; ok && i < chunk.list.count; i++) {
            size_t row_bytes = chunk.list.columns[i].row_bytes;
            XXH3_64bits_update(&hashes[i], chunk.columns[i], chunk.count * row_bytes);
            ok = file_write(&saving->file, chunk.columns[i], chunk.count * row_bytes,
                            entries[i].offset + written * row_bytes, error);
        }
        ok = ok &&
             task_progress_advance(saving->progress, chunk.count * chunk.list.row_bytes, error);
    }
    arena_free(&arena);
    for (size_t i = 0; i < chunk.list.count; i++)
        json_put(&saving->checksums, entries[i].name, json_hex(XXH3_64bits_digest(&hashes[i])));
    saving->tensors_written += chunk.list.count;
    return ok;
}

static bool write_bytes(struct saving *saving, const void *bytes, struct error *error)
{
    const struct tensor_entry *entry = &saving->table.entries[saving->tensors_written++];
    json_put(&saving->checksums, entry->name, json_hex(XXH3_64bits(bytes, entry->bytes)));
    saving->progress->done_bytes += entry->bytes;
    return file_write(&saving->file, bytes, entry->bytes, entry->offset, error);
}

static bool write_part(struct saving *saving, struct saved_part *part, struct error *error)
{
    for (size_t s = 0; s < SAVED_SET_COUNT; s++)
        if (!write_rows(saving, &part->export, saved_sets[s], error))
            return false;
    part->noted->not_finite = saving->not_finite;
    struct change_lists lists = increment_lists(&part->difference);
    for (size_t i = 0; i < lists.count; i++)
        if (!write_bytes(saving, lists.all[i].values, error))
            return false;
    return true;
}

static bool write_tensors(struct saving *saving, struct error *error)
{
    for (size_t i = 0; i < saving->variables.count; i++) {
        saving->not_finite = 0;
        if (saving->parts[i].export.variable && !write_part(saving, &saving->parts[i], error))
            return false;
        /* After the rows, so that the step count covers every push that is in them. */
        struct variable_view view;
        variable_describe(saving->variables.variables[i], &view);
        variable_stats(saving->variables.variables[i])->not_finite = saving->not_finite;
        struct saved_variable saved = {view.definition, view.progress, view.progress.step,
                                       saving->not_finite};
        if (is_saved(saving, saving->variables.variables[i]))
            json_append(&saving->descriptions, description_write(&saved));
    }
    for (size_t i = 0; i < saving->request->attachment_count; i++)
        if (!write_bytes(saving, saving->request->attachments[i].bytes, error))
            return false;
    return true;
}

/* The member of `files` for a chain. */
static json_t *describe_files(const struct base *chain, uint32_t shard)
{
    size_t base_count = chain->file_count - 1;
    json_t *json = manifest_describe_file(&chain->files[base_count].saved);
    json_put(&json, "shard", json_integer(shard));
    if (!base_count)
        return json;
    json_t *bases = json_array();
    for (size_t i = 0; i < base_count; i++)
        json_append(&bases, manifest_describe_file(&chain->files[i].saved));
    json_put(&json, "bases", bases);
    return json;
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
    saving->progress->total_bytes += file_bytes - head_bytes;
    uint64_t head_checksum = XXH3_64bits(head, head_bytes);
    struct path path = path_join(request->directory, request->file_name);
    bool ok = file_create(path.text, &saving->file, error) &&
              file_write(&saving->file, head, head_bytes, 0, error) &&
              write_tensors(saving, error) && file_sync(&saving->file, error) &&
              directory_sync(request->directory, error);
    free(head);
    if (!ok)
        return NULL;
    file_close(&saving->file); /* a file server may date it only now */
    base_add_file(
        saving->next,
        &(struct saved_file){request->file_name, file_bytes, head_checksum, saving->checksums},
        file_identify(path.text));
    /* A shard of version 0.1 must refuse a chain, since it would take the last file for all. */
    int version = request->kind == CHECKPOINT_SHUTDOWN || saving->next->file_count > 1
                      ? CHECKPOINT_VERSION
                      : CHECKPOINT_FIRST_VERSION;
    json_t *part = manifest_begin(version, request->kind, request->time_us, &config->map);
    json_put(&part, "variables", json_incref(saving->descriptions));
    json_put(&part, "files", json_pack("[o]", describe_files(saving->next, config->shard)));
    if (!part)
        (void)fail_no_memory(error);
    return part;
}

json_t *save_part(struct store *store, const struct save_request *request,
                  struct task_progress *progress, struct error *error)
{
    struct base *base = request->bases ? bases_take(request->bases, request->saves) : NULL;
    struct saving saving = {store,
                            request,
                            progress,
                            .base = request->incremental ? base : NULL,
                            .checksums = json_object(),
                            .descriptions = json_array()};
    bool listed =
        ((request->kind == CHECKPOINT_SHUTDOWN ? catalog_acquire_lasting
                                               : catalog_acquire_all)(store, &saving.variables) &&
         list_tensors(&saving)) ||
        fail_no_memory(error);
    variable_list_note_save(&saving.variables, true);
    json_t *part = listed ? write_file(&saving, error) : NULL;
    variable_list_note_save(&saving.variables, false);
    if (part && request->bases)
        bases_keep(request->bases, request->saves, saving.next);
    else
        base_free(saving.next);
    base_free(base);
    for (size_t i = 0; saving.parts && i < saving.variables.count; i++)
        difference_free(&saving.parts[i].difference);
    file_close(&saving.file);
    for (size_t i = 0; saving.parts && i < saving.variables.count; i++)
        rows_export_end(&saving.parts[i].export);
    json_decref(saving.checksums);
    json_decref(saving.descriptions);
    variable_list_release(store, &saving.variables);
    arena_free(&saving.arena);
    return part;
}
