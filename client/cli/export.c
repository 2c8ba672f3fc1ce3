/* paramctl export: the weights of many variables, into one safetensors file. */
#include <stdlib.h>

#include "client/cli/blocks.h"
#include "client/cli/description.h"
#include "client/cli/key_spool.h"
#include "client/cli/keys_tensor.h"
#include "client/cli/renaming.h"
#include "client/cli/words.h"
#include "common/safetensors.h"

enum { BLOCK_KEYS = 1 << 17 };

struct export_item {
    const struct paramd_description *variable;
    const char *name;           /* the tensor's */
    const char *slot;           /* NULL for the weights */
    struct selection selection; /* whose shape is the tensor's */
    struct key_list keys;       /* if it is keyed */
    const char *keys_name;      /* NULL unless it is keyed */
    uint64_t not_finite;        /* how many of the values written */
};

struct export_plan {
    struct invocation *call;
    struct renaming renaming;
    struct arena arena; /* for names */
    struct paramd_listing *listing;
    struct export_item *items; /* the chosen variables */
    size_t count;
    size_t averaged; /* how many of them are from AVERAGE_SLOT */
    struct key_spool spool;
    struct tensor_table table; /* each item's keys, if it has any, and then its rows */
    uint64_t file_bytes;
};

/* A tensor, and where its bytes come from. */
struct part {
    const struct tensor_entry *entry;
    struct export_item *item;
};

static bool is_chosen(const struct export_plan *plan, const char *name)
{
    struct word_list names = operands_after_first(plan->call);
    return job_has(plan->renaming.job, name) && (!names.count || word_list_has(names, name));
}

static bool add_item(struct export_plan *plan, const struct paramd_description *variable,
                     struct error *error)
{
    struct export_item *item = &plan->items[plan->count++];
    item->variable = variable;
    item->name = renaming_to_tensor(&plan->renaming, variable->definition->name, &plan->arena);
    /* Frozen layers and running statistics have no average, but are needed. */
    if (flag_value(plan->call, "average") && description_has_slot(variable, AVERAGE_SLOT)) {
        item->slot = AVERAGE_SLOT;
        plan->averaged++;
    }
    if (description_keyed(variable))
        item->keys_name = allocated(arena_string(&plan->arena, keys_tensor_name(item->name).text));
    return description_check_complete(variable, error) &&
           selection_open_described(&item->selection, plan->call, variable, item->slot, error);
}

static bool check_tensor_names(struct export_plan *plan, struct error *error)
{
    struct renamed *names = allocated(arena_array(&plan->arena, plan->count, sizeof *names));
    const struct export_item *end = plan->items + plan->count;
    for (const struct export_item *item = plan->items; item < end; item++) {
        const char *name = item->variable->definition->name;
        names[item - plan->items] = (struct renamed){name, item->name};
        for (const struct export_item *other = plan->items; item->keys_name && other < end; other++)
            if (strcmp(other->name, item->keys_name) == 0)
                return fail(error, ERROR_CONFLICT,
                            "the keys of '%s' and the variable '%s' would be tensors of one name; "
                            "export them to separate files",
                            name, other->variable->definition->name);
    }
    return renaming_check(&plan->renaming, names, plan->count, "variable", error);
}

static bool check_named(const struct export_plan *plan, const char *name, struct error *error)
{
    const char *job = plan->renaming.job;
    if (!job_has(job, name))
        return fail(error, ERROR_INVALID,
                    "'%s' is not in the job '%s'; give a variable's full name, with '%s/'", name,
                    job, job);
    return description_find(plan->listing, name) ||
           fail(error, ERROR_NOT_FOUND, "there is no variable '%s'", name);
}

static bool choose_variables(struct export_plan *plan, struct error *error)
{
    const struct paramd_listing *listing = plan->listing;
    struct word_list names = operands_after_first(plan->call);
    for (size_t i = 0; i < names.count; i++)
        if (!check_named(plan, names.words[i], error))
            return false;
    plan->items = allocated(calloc(listing->count + 1, sizeof *plan->items));
    for (size_t i = 0; i < listing->count; i++)
        if (is_chosen(plan, listing->variables[i]->definition->name) &&
            !add_item(plan, listing->variables[i], error))
            return false;
    if (!plan->count) /* rather than replace a model with an empty file */
        return plan->renaming.job[0]
                   ? fail(error, ERROR_NOT_FOUND, "the job '%s' has no variables to export",
                          plan->renaming.job)
                   : fail(error, ERROR_NOT_FOUND, "the cluster has no variables to export");
    if (!check_tensor_names(plan, error))
        return false;
    return !flag_value(plan->call, "average") || plan->averaged ||
           fail(error, ERROR_INVALID,
                "none of the variables keeps an average; that takes the option 'average' at "
                "creation");
}

/* The header needs each count, and keys come and go, so they are settled first. */
static bool make_table(struct export_plan *plan, struct progress *progress, struct error *error)
{
    struct tensor_table *table = &plan->table;
    table->format = "pt"; /* transformers asks which framework a file is for */
    table->entries = allocated(calloc(2 * plan->listing->count, sizeof *table->entries));
    for (struct export_item *item = plan->items; item < plan->items + plan->count; item++) {
        const struct paramd_definition *definition = item->variable->definition;
        int64_t *shape = item->selection.shape;
        if (item->keys_name) {
            if (!key_spool_scan(&plan->spool, plan->call, item->selection.variable, progress,
                                &item->keys, error))
                return false;
            shape[0] = (int64_t)item->keys.count;
            table->entries[table->count++] =
                (struct tensor_entry){item->keys_name, KEYS_TENSOR_DTYPE, shape, 1};
        }
        table->entries[table->count++] =
            (struct tensor_entry){item->name, safetensors_dtype_name((enum dtype)definition->dtype),
                                  shape, definition->rank};
    }
    return true;
}

static int compare_offsets(const void *a, const void *b)
{
    uint64_t left = ((const struct part *)a)->entry->offset,
             right = ((const struct part *)b)->entry->offset;
    return (left > right) - (left < right);
}

/* From malloc, one for each tensor. */
static struct part *parts_in_order(const struct export_plan *plan)
{
    struct part *parts = allocated(calloc(2 * plan->listing->count, sizeof *parts));
    struct export_item *item = plan->items;
    for (size_t i = 0; i < plan->table.count; i++) {
        parts[i] = (struct part){&plan->table.entries[i], item};
        item += parts[i].entry->name != item->keys_name;
    }
    qsort(parts, plan->table.count, sizeof *parts, compare_offsets);
    return parts;
}

static bool write_part(const struct export_plan *plan, struct part part, struct replacement *file,
                       struct progress *progress, struct error *error)
{
    struct export_item *item = part.item;
    enum paramd_dtype dtype = item->variable->definition->dtype;
    if (!item->keys_name)
        return blocks_download(plan->call, &item->selection, dtype, file, progress,
                               &item->not_finite, error);
    struct selection block = item->selection;
    block.ids = allocated(calloc(BLOCK_KEYS, sizeof *block.ids));
    bool ok = true;
    for (struct key_list left = item->keys; ok && left.count;) {
        ok = key_spool_take(&plan->spool, &left, block.ids, BLOCK_KEYS, &block.rows, error);
        if (part.entry->name == item->keys_name) {
            ok = ok && replacement_write(file, block.ids, block.rows * sizeof *block.ids, error);
            progress_advance(progress, block.rows * sizeof *block.ids);
        } else {
            ok = ok && blocks_download(plan->call, &block, dtype, file, progress, &item->not_finite,
                                       error);
        }
    }
    free(block.ids);
    return ok;
}

static bool write_tensors(struct export_plan *plan, struct replacement *file,
                          struct progress *progress, struct error *error)
{
    size_t head_bytes;
    char *head = safetensors_lay_out(plan->table, &head_bytes, &plan->file_bytes, error);
    if (!head)
        return false;
    progress_begin_phase(progress, "exporting", plan->file_bytes - head_bytes);
    struct part *parts = parts_in_order(plan);
    bool ok = replacement_write(file, head, head_bytes, error);
    for (size_t i = 0; ok && i < plan->table.count; i++)
        ok = write_part(plan, parts[i], file, progress, error);
    free(parts);
    free(head);
    return ok;
}

static bool write_file(struct export_plan *plan, struct error *error)
{
    struct progress progress = progress_start();
    struct replacement file;
    bool ok = replacement_open(&file, plan->call->operands[0], error);
    plan->spool.beside = file.target;
    ok = ok && make_table(plan, &progress, error) && write_tensors(plan, &file, &progress, error) &&
         replacement_commit(&file, error);
    key_spool_close(&plan->spool);
    replacement_close(&file);
    progress_finish(&progress);
    return ok;
}

static json_t *tensors_json(const struct export_plan *plan)
{
    json_t *tensors = json_array();
    for (const struct export_item *item = plan->items; item < plan->items + plan->count; item++) {
        const struct paramd_definition *definition = item->variable->definition;
        json_array_append_new(
            tensors,
            json_pack(
                "{ss so ss ss? ss* so* ss*}", "name", item->name, "shape",
                shape_json(item->selection.shape, definition->rank), "dtype",
                dtype_words[definition->dtype], "slot", item->slot, "keys", item->keys_name,
                "not_finite", item->not_finite ? json_integer((json_int_t)item->not_finite) : NULL,
                "variable", strcmp(item->name, definition->name) != 0 ? definition->name : NULL));
    }
    return tensors;
}

static void report(const struct export_plan *plan)
{
    struct phrase path = format_printable(plan->call->operands[0]);
    if (plan->call->json) {
        json_object_update_new(plan->call->json, json_pack("{ss sI so}", "file", path.text, "bytes",
                                                           (json_int_t)plan->file_bytes, "tensors",
                                                           tensors_json(plan)));
        return;
    }
    printf("exported %s to %s: %s\n", format_counted(plan->count, "variable").text,
           format_shown(path.text).text, format_bytes(plan->file_bytes).text);
    for (const struct export_item *item = plan->items; item < plan->items + plan->count; item++) {
        struct phrase name = format_shown(item->variable->definition->name);
        if (item->keys_name)
            printf("%s has %s, in %s\n", name.text, format_counted(item->keys.count, "key").text,
                   format_shown(item->keys_name).text);
        if (plan->averaged && !item->slot)
            printf("%s keeps no average, so the file has its weights\n", name.text);
    }
}

static bool run_export(struct invocation *call, struct error *error)
{
    struct export_plan plan = {call};
    bool ok = renaming_read(&plan.renaming, call, error) && connect_cluster(call, error) &&
              succeeded(call, paramd_list(call->client, &plan.listing, &call->problem), error) &&
              choose_variables(&plan, error) && write_file(&plan, error);
    if (ok)
        report(&plan);
    for (size_t i = 0; ok && i < plan.count; i++)
        blocks_warn_not_finite(&plan.items[i].selection, plan.items[i].not_finite);
    arena_free(&plan.arena);
    free(plan.items);
    free(plan.table.entries);
    paramd_free(plan.listing);
    return ok;
}

static const struct flag export_flags[] = {
    {"average", NULL, "the slot 'average' of each variable that has one, in place of its weights"},
    {"job", "JOB", "that job's variables alone, without JOB/ in their names"},
    {"strip-prefix", "TEXT", "then take this off each name that begins with it"},
    {"add-prefix", "TEXT", "then put this in front of each name"},
    {NULL},
};

const struct command export_command = {
    .name = "export",
    .operands = "FILE [NAME]...",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .flags = export_flags,
    .summary = "write the weights to one safetensors file",
    .details =
        "Writes the weights of all variables, or of those named, to an ordinary safetensors\n"
        "file, each in its own shape and dtype. An old file is replaced only once the new\n"
        "one is whole. During training, rows may come from different steps. A keyed variable\n"
        "also gives an I64 tensor NAME:keys, with the key of each row in ascending order.\n",
    .examples = "  paramctl export model.safetensors\n"
                "  paramctl export serving.safetensors emb bias --average\n"
                "  paramctl export model.safetensors --job ranker --strip-prefix model/\n",
    .run = run_export,
};
