#include "server/checkpoint/increment.h"

#include "server/base/log.h"
#include "server/checkpoint/reader.h"
#include "server/store/catalog.h"

struct change_lists increment_lists(const struct row_difference *difference)
{
    if (!difference->variable)
        return (struct change_lists){0};
    if (!variable_definition(difference->variable)->keyed)
        return (struct change_lists){{{&CHANGED_IDS, difference->rows.all, difference->rows.count}},
                                     1};
    return (struct change_lists){
        {{&STALE_KEYS, difference->stale_keys.all, difference->stale_keys.count},
         {&USED_KEYS, difference->used_keys.all, difference->used_keys.count},
         {&USED_IDLE, difference->used_idle.all, difference->used_idle.count},
         {&ELAPSED, &difference->elapsed, 1}},
        4};
}

struct plan {
    const struct base *base;
    struct reader reader; /* of the newest link, as shard 0's file. Opened when first needed */
    struct error error;   /* if it has a code, the files are not to be built on */
};

/* Nothing is noted until a save is incremental, so that one reads the base to find the changes. */
static bool compare_with_file(struct plan *plan, struct row_difference *difference)
{
    const struct store_config *config = &difference->store->config;
    const struct definition *definition = variable_definition(difference->variable);
    struct run_cursor ids = {definition->placement, &config->map, config->shard, 0,
                             definition->rows};
    struct column_list list = rows_columns(difference->variable, ROWS_FULL);
    struct tensor_stream streams[MAX_COLUMNS];
    uint64_t rows = 0;
    struct error error = {0};
    bool ok = reader_open(&plan->reader, (bool[]){true}, &error);
    for (size_t i = 0; ok && i < list.count; i++) {
        const struct tensor_entry *tensor =
            reader_find_column(&plan->reader, 0, definition, &list.columns[i], &error);
        if (!(ok = tensor))
            break;
        stream_open(&streams[i], &plan->reader, 0, tensor);
        plan->reader.progress->total_bytes += tensor->bytes;
        rows = (uint64_t)tensor->shape[0];
    }
    struct arena arena = {0};
    struct row_chunk chunk;
    ok = ok && (row_chunk_init(&chunk, difference->variable, ROWS_FULL, rows, &arena) ||
                fail_no_memory(&error));
    bool is_useful = true;
    for (uint64_t done = 0; ok && done < rows; done += chunk.count) {
        chunk.count = rows - done < chunk.capacity ? rows - done : chunk.capacity;
        for (size_t i = 0; ok && i < list.count; i++)
            ok = stream_read(&streams[i], chunk.columns[i], chunk.count * list.columns[i].row_bytes,
                             &error);
        if (chunk.runs)
            row_chunk_name_rows(&chunk, &ids);
        is_useful = ok && is_useful && difference_compare(difference, &chunk);
    }
    arena_free(&arena);
    for (size_t i = 0; ok && i < list.count; i++)
        ok = stream_check(&streams[i], &error);
    if (!ok)
        plan->error = error;
    return ok && is_useful;
}

/* With values that were not finite it is written whole, or they could not be counted. */
static bool find_difference(struct plan *plan, struct saved_part *part)
{
    const struct base_variable *before = base_find(plan->base, part->noted->mark.serial);
    struct row_difference *difference = &part->difference;
    return before && !before->not_finite &&
           difference_begin(difference, part->export.store, part->export.variable, before->mark,
                            part->noted->mark) &&
           (!difference_needs_export(difference) ||
            (before->is_whole && compare_with_file(plan, difference))) &&
           difference_finish(difference);
}

static uint64_t bytes_of(const struct saved_part *parts, size_t count, bool whole)
{
    uint64_t bytes = 0;
    for (const struct saved_part *part = parts; part < parts + count; part++) {
        if (!part->export.variable)
            continue;
        struct change_lists lists = increment_lists(&part->difference);
        bool is_whole = whole || !lists.count;
        bytes += (is_whole ? part->export.rows[ROWS_FULL] : part->difference.rows.count) *
                 rows_columns(part->export.variable, ROWS_FULL).row_bytes;
        for (size_t i = 0; !is_whole && i < lists.count; i++)
            bytes += lists.all[i].count * lists.all[i].column->row_bytes;
    }
    return bytes;
}

/* A chain may be twice the size of a full save, which bounds a restore's time and the disk's use.
 */
static bool is_worth_chaining(const struct saved_part *parts, size_t count, const struct base *base)
{
    bool has_difference = false;
    for (size_t i = 0; i < count; i++)
        has_difference |= parts[i].difference.variable != NULL;
    return has_difference &&
           base->rows_bytes + bytes_of(parts, count, false) <= 2 * bytes_of(parts, count, true);
}

static void find_differences(struct saved_part *parts, size_t count, const struct base *base,
                             struct base *next, const char *file_name,
                             struct task_progress *progress)
{
    struct manifest *manifest = calloc(1, sizeof *manifest);
    if (!manifest)
        return;
    struct plan plan = {base, {next->directory.text, manifest, progress}};
    if (base_link(next, base, file_name, &plan.error)) {
        manifest->shard_count = 1;
        manifest->files[0] = next->files[next->file_count - 1].saved;
    }
    for (struct saved_part *part = parts; !plan.error.code && part < parts + count; part++)
        if (part->export.variable && !find_difference(&plan, part))
            difference_free(&part->difference);
    reader_close(&plan.reader);
    free(manifest);
    if (plan.error.code && plan.error.code != ERROR_CANCELLED)
        log_warning("this save is written in full: %s", plan.error.message);
    if (!plan.error.code && is_worth_chaining(parts, count, base))
        return;
    for (size_t i = 0; i < count; i++)
        difference_free(&parts[i].difference);
    /* A link that stays is in no manifest, so it goes with the files that this save replaces. */
    base_unlink(next, &plan.error);
}

void increment_plan(struct saved_part *parts, size_t count, const struct base *base,
                    struct base *next, const char *file_name, struct task_progress *progress)
{
    if (base && base->file_count < MAX_CHAIN_FILES)
        find_differences(parts, count, base, next, file_name, progress);
    next->rows_bytes =
        (base && next->file_count ? base->rows_bytes : 0) + bytes_of(parts, count, false);
    for (struct saved_part *part = parts; part < parts + count; part++) {
        if (!part->difference.variable)
            continue;
        part->noted->is_whole = false;
        part->export.chosen = part->difference.rows.all;
        part->export.rows[ROWS_FULL] = part->difference.rows.count;
    }
}
