#include "client/lib/models/import_plan.h"

#include "client/files/keys_tensor.h"
#include "client/files/listing.h"
#include "client/files/selection.h"

enum { PROGRESS_ELEMENTS = 1 << 21 };

static bool check_present(struct tensor_table table, const char *const *names, size_t count,
                          struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (!safetensors_find(table, names[i]))
            return fail(error, ERROR_NOT_FOUND, "it has no tensor '%s'", names[i]);
    return true;
}

static bool is_unwanted(const struct import_plan *plan, const char *name)
{
    return names_have(plan->request->options.skip, plan->request->options.skip_count, name);
}

static bool holds_integers(const struct tensor_entry *tensor)
{
    return tensor->dtype[0] == 'I' || tensor->dtype[0] == 'U';
}

/* NULL if it has none. Floats under that name are a variable of their own. */
static const struct tensor_entry *keys_of(const struct import_plan *plan,
                                          const struct tensor_entry *tensor)
{
    struct phrase name = keys_tensor_name(tensor->name);
    const struct tensor_entry *keys = safetensors_find(plan->source.table, name.text);
    return keys && holds_integers(keys) && !holds_integers(tensor) && !is_unwanted(plan, name.text)
               ? keys
               : NULL;
}

static bool choose_tensors(struct import_plan *plan, struct error *error)
{
    const struct paramd_file_options *options = &plan->request->options;
    struct tensor_table table = plan->source.table;
    if (!check_present(table, options->names, options->name_count, error) ||
        !check_present(table, options->skip, options->skip_count, error))
        return fail_within(error, "%s", plan->source.path);
    plan->items = arena_array(&plan->arena, table.count, sizeof *plan->items);
    bool *taken_as_keys = arena_zeros(&plan->arena, table.count, sizeof *taken_as_keys);
    if (!plan->items || !taken_as_keys)
        return fail_no_memory(error);
    for (size_t i = 0; i < table.count; i++) { /* By name, so rows come before their keys. */
        const char *name = table.entries[i].name;
        if (taken_as_keys[i] ||
            (options->name_count && !names_have(options->names, options->name_count, name)))
            continue;
        plan->items[plan->count++] = (struct import_item){
            &table.entries[i], .skipped = is_unwanted(plan, name) ? "--skip names it" : NULL};
        const struct tensor_entry *keys = keys_of(plan, &table.entries[i]);
        if (keys)
            taken_as_keys[keys - table.entries] = true;
    }
    return true;
}

/* Counters, masks and placeholders, which a state dict holds beside the weights. NULL for others.
 */
static const char *why_not_weights(const struct tensor_entry *tensor)
{
    if (strcmp(tensor->dtype, "BOOL") == 0)
        return "it holds booleans, and variables hold floats";
    if (holds_integers(tensor))
        return "it holds integers, and variables hold floats";
    for (size_t axis = 1; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == 0)
            return "it is empty, and only a variable's first axis can be 0";
    return NULL;
}

static bool name_variables(struct import_plan *plan, struct error *error)
{
    struct renaming *renaming = &plan->request->renaming;
    struct renamed *names = arena_array(&plan->arena, plan->count, sizeof *names);
    if (!names)
        return fail_no_memory(error);
    size_t count = 0;
    for (struct import_item *item = plan->items; item < plan->items + plan->count; item++) {
        item->name = renaming_to_variable(renaming, item->tensor->name, &plan->arena);
        if (!item->name)
            return fail_no_memory(error);
        if (!item->skipped && !why_not_weights(item->tensor))
            names[count++] = (struct renamed){item->tensor->name, item->name};
    }
    return renaming_check(renaming, names, count, "tensor", error) ||
           fail_within(error, "%s", plan->source.path);
}

static bool locate_values(const struct mapped_file *file, const struct tensor_entry *tensor,
                          struct array *array, struct error *error)
{
    enum dtype dtype = safetensors_dtype(tensor->dtype);
    if (dtype == DTYPE_COUNT)
        return fail(error, ERROR_UNSUPPORTED,
                    "its dtype is %.20s, not F16, BF16, F32 or F64; --skip leaves a tensor out",
                    tensor->dtype);
    if (tensor->rank > LIMIT_RANK)
        return fail(error, ERROR_EXHAUSTED, "it has %zu axes, and a variable at most %d",
                    tensor->rank, LIMIT_RANK);
    *array = (struct array){.dtype = (enum paramd_dtype)dtype,
                            .rank = tensor->rank,
                            .count = tensor->bytes / dtype_size(dtype),
                            .data = (const unsigned char *)file->bytes + tensor->offset};
    memcpy(array->shape, tensor->shape, tensor->rank * sizeof *tensor->shape);
    return true;
}

static bool locate_keys(const struct mapped_file *file, const struct tensor_entry *keys,
                        struct import_item *item, struct error *error)
{
    if (strcmp(keys->dtype, KEYS_TENSOR_DTYPE) != 0)
        return fail(error, ERROR_INVALID, "its keys, '%.300s', are %s, not " KEYS_TENSOR_DTYPE,
                    keys->name, keys->dtype);
    if (keys->rank != 1 || !item->array.rank || keys->shape[0] != item->array.shape[0])
        return fail(
            error, ERROR_INVALID,
            "it needs one key for each row, but its shape is %s, and that of '%.300s' is %s",
            format_shape(item->array.shape, item->array.rank).text, keys->name,
            format_shape(keys->shape, keys->rank).text);
    item->keys = (const char *)file->bytes + keys->offset;
    return true;
}

static bool check_same_kind(const struct import_item *item,
                            const struct paramd_description *existing, struct error *error)
{
    if (item->keys)
        return description_keyed(existing) ||
               fail(error, ERROR_INVALID, "it has keys, but the variable is not keyed");
    return !description_keyed(existing) ||
           fail(error, ERROR_INVALID,
                "the variable is keyed, but there is no " KEYS_TENSOR_DTYPE
                " tensor '%s' to take the keys from",
                keys_tensor_name(item->tensor->name).text);
}

static bool match_variable(struct import_item *item, struct file_task *task,
                           const struct paramd_description *existing, struct error *error)
{
    struct selection selection;
    if (!description_check_complete(existing, error) || !check_same_kind(item, existing, error) ||
        !selection_open_described(&selection, task, existing, NULL, error))
        return false;
    item->variable = selection.variable;
    item->dtype = paramd_variable_dtype(selection.variable);
    if (item->keys)
        selection.shape[0] = item->array.shape[0];
    return array_check_shape(&item->array, selection.shape, selection.rank,
                             item->keys ? "that of as many rows of the variable" : "the variable's",
                             error);
}

static bool plan_item(struct import_plan *plan, struct import_item *item, struct file_task *task,
                      const struct paramd_listing *listing, struct error *error)
{
    if (item->skipped)
        return true;
    const struct paramd_description *existing = description_find(listing, item->name);
    item->skipped = why_not_weights(item->tensor);
    if (item->skipped) {
        bool expected = existing || plan->request->options.name_count;
        return !expected || fail(error, ERROR_INVALID, "%s", item->skipped);
    }
    const struct tensor_entry *keys = keys_of(plan, item->tensor);
    if (!locate_values(import_source_file(&plan->source, item->tensor), item->tensor, &item->array,
                       error) ||
        (keys && !locate_keys(import_source_file(&plan->source, keys), keys, item, error)))
        return false;
    plan->bytes += item->tensor->bytes;
    item->dtype = item->array.dtype;
    return !existing || match_variable(item, task, existing, error);
}

bool import_plan_blame(const struct import_plan *plan, const struct import_item *item,
                       struct error *error)
{
    return fail_within(error, "%s: tensor '%.300s'",
                       import_source_file(&plan->source, item->tensor)->path, item->tensor->name);
}

static bool plan_items(struct import_plan *plan, struct file_task *task, struct error *error)
{
    struct paramd_listing *listing;
    if (!task_succeeded(task, paramd_list(task->client, &listing, &task->problem), error))
        return false;
    bool ok = true, any = false;
    for (struct import_item *item = plan->items; ok && item < plan->items + plan->count; item++) {
        ok = plan_item(plan, item, task, listing, error) || import_plan_blame(plan, item, error);
        any |= !item->skipped;
    }
    paramd_free(listing);
    return ok && (any || fail(error, ERROR_INVALID, "%s: it has no tensor of floats to import",
                              plan->source.path));
}

static bool check_values(const struct import_plan *plan, const struct import_item *item,
                         struct file_task *task, struct error *error)
{
    const struct array *array = &item->array;
    const struct mapped_file *file = import_source_file(&plan->source, item->tensor);
    for (size_t first = 0; first < array->count; first += PROGRESS_ELEMENTS) {
        size_t count =
            array->count - first < PROGRESS_ELEMENTS ? array->count - first : PROGRESS_ELEMENTS;
        if (!mapped_file_read(file, array, first, count, item->dtype, NULL, error)) {
            error_append(error, "; --skip leaves a tensor out");
            return import_plan_blame(plan, item, error);
        }
        task_advance(task, count * paramd_dtype_size(array->dtype));
        if (!task_goes_on(task, error))
            return false;
    }
    return true;
}

bool import_plan_make(struct import_plan *plan, struct file_request *request, struct error *error)
{
    *plan = (struct import_plan){request};
    struct file_task *task = &request->task;
    if (!import_source_open(&plan->source, request->path, error) || !choose_tensors(plan, error) ||
        !name_variables(plan, error) || !plan_items(plan, task, error))
        return false;
    task_begin_phase(task, "checking", plan->bytes);
    for (size_t i = 0; i < plan->count; i++)
        if (!plan->items[i].skipped && !check_values(plan, &plan->items[i], task, error))
            return false;
    return true;
}

void import_plan_free(struct import_plan *plan)
{
    arena_free(&plan->arena);
    import_source_close(&plan->source);
}
