/* paramd_export: the weights of many variables, into one safetensors file. */
#include <stdlib.h>

#include "client/files/blocks.h"
#include "client/files/key_spool.h"
#include "client/files/keys_tensor.h"
#include "client/files/listing.h"
#include "client/lib/models/request.h"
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
    struct file_request request;
    struct arena arena;
    struct paramd_listing *listing;
    struct export_item *items; /* the chosen variables */
    size_t count;
    size_t averaged; /* how many of them are from AVERAGE_SLOT */
    struct key_spool spool;
    struct tensor_table table; /* each item's keys, if it has any, and then its rows */
};

/* A tensor, and where its bytes come from. */
struct part {
    const struct tensor_entry *entry;
    struct export_item *item;
};

static bool is_chosen(const struct export_plan *plan, const char *name)
{
    const struct paramd_file_options *options = &plan->request.options;
    return job_has(plan->request.renaming.job, name) &&
           (!options->name_count || names_have(options->names, options->name_count, name));
}

static bool add_item(struct export_plan *plan, const struct paramd_description *variable,
                     struct error *error)
{
    struct export_item *item = &plan->items[plan->count++];
    item->variable = variable;
    item->name =
        renaming_to_tensor(&plan->request.renaming, variable->definition->name, &plan->arena);
    if (!item->name)
        return fail_no_memory(error);
    /* Frozen layers and running statistics have no average, but are needed. */
    if (plan->request.options.average && description_has_slot(variable, AVERAGE_SLOT)) {
        item->slot = AVERAGE_SLOT;
        plan->averaged++;
    }
    if (description_keyed(variable) &&
        !(item->keys_name = arena_string(&plan->arena, keys_tensor_name(item->name).text)))
        return fail_no_memory(error);
    return description_check_complete(variable, error) &&
           selection_open_described(&item->selection, &plan->request.task, variable, item->slot,
                                    error);
}

static bool check_tensor_names(struct export_plan *plan, struct error *error)
{
    struct renamed *names = arena_array(&plan->arena, plan->count, sizeof *names);
    if (!names)
        return fail_no_memory(error);
    const struct export_item *end = plan->items + plan->count;
    for (const struct export_item *item = plan->items; item < end; item++) {
        const char *name = item->variable->definition->name;
        names[item - plan->items] = (struct renamed){
            name + (plan->request.renaming.job[0] ? strlen(plan->request.renaming.job) + 1 : 0),
            item->name};
        for (const struct export_item *other = plan->items; item->keys_name && other < end; other++)
            if (strcmp(other->name, item->keys_name) == 0)
                return fail(error, ERROR_CONFLICT,
                            "the keys of '%s' and the variable '%s' would be tensors of one name; "
                            "export them to separate files",
                            name, other->variable->definition->name);
    }
    return renaming_check(&plan->request.renaming, names, plan->count, "variable", error);
}

static bool check_named(const struct export_plan *plan, const char *name, struct error *error)
{
    const char *job = plan->request.renaming.job;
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
    const struct paramd_file_options *options = &plan->request.options;
    for (size_t i = 0; i < options->name_count; i++)
        if (!check_named(plan, options->names[i], error))
            return false;
    plan->items = arena_zeros(&plan->arena, listing->count, sizeof *plan->items);
    if (!plan->items)
        return fail_no_memory(error);
    for (size_t i = 0; i < listing->count; i++)
        if (is_chosen(plan, listing->variables[i]->definition->name) &&
            !add_item(plan, listing->variables[i], error))
            return false;
    if (!plan->count) /* rather than replace a model with an empty file */
        return plan->request.renaming.job[0]
                   ? fail(error, ERROR_NOT_FOUND, "the job '%s' has no variables to export",
                          plan->request.renaming.job)
                   : fail(error, ERROR_NOT_FOUND, "the cluster has no variables to export");
    if (!check_tensor_names(plan, error))
        return false;
    return !plan->request.options.average || plan->averaged ||
           fail(error, ERROR_INVALID,
                "none of the variables keeps an average; that takes the option 'average' at "
                "creation");
}

/* The header needs each count, and keys come and go, so they are settled first. */
static bool make_table(struct export_plan *plan, struct error *error)
{
    struct tensor_table *table = &plan->table;
    table->format = "pt"; /* transformers asks which framework a file is for */
    table->entries = arena_zeros(&plan->arena, 2 * plan->count, sizeof *table->entries);
    if (!table->entries)
        return fail_no_memory(error);
    for (struct export_item *item = plan->items; item < plan->items + plan->count; item++) {
        const struct paramd_definition *definition = item->variable->definition;
        int64_t *shape = item->selection.shape;
        if (item->keys_name) {
            if (!key_spool_scan(&plan->spool, &plan->request.task, item->selection.variable,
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

/* One for each tensor, or NULL if memory has run out. */
static struct part *parts_in_order(struct export_plan *plan)
{
    struct part *parts = arena_array(&plan->arena, plan->table.count, sizeof *parts);
    if (!parts)
        return NULL;
    struct export_item *item = plan->items;
    for (size_t i = 0; i < plan->table.count; i++) {
        parts[i] = (struct part){&plan->table.entries[i], item};
        item += parts[i].entry->name != item->keys_name;
    }
    qsort(parts, plan->table.count, sizeof *parts, compare_offsets);
    return parts;
}

static bool write_part(struct export_plan *plan, struct part part, struct replacement *file,
                       struct error *error)
{
    struct export_item *item = part.item;
    enum paramd_dtype dtype = item->variable->definition->dtype;
    if (!item->keys_name)
        return blocks_download(&plan->request.task, &item->selection, dtype, file,
                               &item->not_finite, error);
    struct selection block = item->selection;
    block.ids = calloc(BLOCK_KEYS, sizeof *block.ids);
    bool ok = block.ids || fail_no_memory(error);
    for (struct key_list left = item->keys; ok && left.count;) {
        ok = key_spool_take(&plan->spool, &left, block.ids, BLOCK_KEYS, &block.rows, error);
        if (part.entry->name == item->keys_name) {
            ok = ok && replacement_write(file, block.ids, block.rows * sizeof *block.ids, error);
            task_advance(&plan->request.task, block.rows * sizeof *block.ids);
        } else {
            ok = ok && blocks_download(&plan->request.task, &block, dtype, file, &item->not_finite,
                                       error);
        }
    }
    free(block.ids);
    return ok;
}

static bool write_tensors(struct export_plan *plan, struct replacement *file, struct error *error)
{
    size_t head_bytes;
    char *head = safetensors_lay_out(plan->table, &head_bytes, &plan->request.report->bytes, error);
    if (!head)
        return false;
    task_begin_phase(&plan->request.task, "exporting", plan->request.report->bytes - head_bytes);
    struct part *parts = parts_in_order(plan);
    bool ok = parts ? replacement_write(file, head, head_bytes, error) : fail_no_memory(error);
    for (size_t i = 0; ok && i < plan->table.count; i++)
        ok = write_part(plan, parts[i], file, error);
    free(head);
    return ok;
}

static bool make_report(struct export_plan *plan, struct error *error)
{
    bool ok = request_reserve(&plan->request, plan->count, error);
    for (const struct export_item *item = plan->items; ok && item < plan->items + plan->count;
         item++) {
        const struct paramd_definition *definition = item->variable->definition;
        ok = request_report(&plan->request,
                            (struct paramd_file_tensor){
                                item->name, safetensors_dtype_name((enum dtype)definition->dtype),
                                item->selection.shape, definition->rank, NULL, definition->name,
                                definition->dtype, item->keys_name, item->slot, item->not_finite},
                            error);
    }
    return ok;
}

static bool write_file(struct export_plan *plan, struct error *error)
{
    struct replacement file;
    bool ok = replacement_open(&file, plan->request.path, error);
    plan->spool.beside = file.target;
    ok = ok && make_table(plan, error) && write_tensors(plan, &file, error) &&
         make_report(plan, error) && replacement_commit(&file, error);
    key_spool_close(&plan->spool);
    replacement_close(&file);
    return ok;
}

static bool check_options(const struct paramd_file_options *options, struct error *error)
{
    return (!options->skip_count && !options->rule && !options->option_count) ||
           fail(error, ERROR_INVALID, "'skip', 'rule' and 'options' are for an import");
}

enum paramd_code paramd_export(paramd_client *client, const char *path,
                               const struct paramd_file_options *options,
                               struct paramd_file_report **report, struct paramd_error *error)
{
    struct export_plan plan = {0};
    struct file_task *task = &plan.request.task;
    struct error problem;
    bool ok = request_begin(&plan.request, client, path, options, &problem) &&
              check_options(&plan.request.options, &problem) &&
              task_succeeded(task, paramd_list(client, &plan.listing, &task->problem), &problem) &&
              choose_variables(&plan, &problem) && write_file(&plan, &problem);
    arena_free(&plan.arena);
    paramd_free(plan.listing);
    return request_end(&plan.request, ok ? NULL : &problem, report, error);
}
