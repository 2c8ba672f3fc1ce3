/*
 * paramd_import: safetensors files, into the weights of many variables.
 *
 * Only the shards know whether a new variable is valid and fits. So all are created before any is
 * assigned, and a failure drops them again, which also leaves none that is partly zeros.
 */
#include <inttypes.h>

#include "client/files/blocks.h"
#include "client/files/keys_tensor.h"
#include "client/lib/api/client.h"
#include "client/lib/models/import_plan.h"

static bool create_variable(struct file_task *task, struct import_item *item,
                            struct paramd_definition definition, struct error *error)
{
    definition.name = item->name;
    definition.dtype = item->dtype;
    definition.rank = item->array.rank;
    int64_t shape[LIMIT_RANK];
    memcpy(shape, item->array.shape, sizeof shape);
    if (item->keys)
        shape[0] = PARAMD_KEYED;
    definition.shape = definition.rank ? shape : NULL;
    /* A worker may have created it since the plan was made, and then it is not ours to drop. */
    bool missing =
        paramd_open(task->client, definition.name, &item->variable, NULL) == PARAMD_NOT_FOUND;
    enum paramd_code code =
        paramd_create(task->client, &definition, &item->variable, &task->problem);
    /* One that was cut short may be on some shards. */
    item->created = missing && (!code || code == PARAMD_CANCELLED || code == PARAMD_TIMEOUT);
    return task_succeeded(task, code, error);
}

static bool create_missing(struct file_task *task, struct import_plan *plan,
                           const struct paramd_definition *common, struct error *error)
{
    for (struct import_item *item = plan->items; item < plan->items + plan->count; item++)
        if (!item->skipped && !item->variable &&
            !(task_goes_on(task, error) && create_variable(task, item, *common, error)))
            return import_plan_blame(plan, item, error);
    return true;
}

static uint64_t max_rows_of(const struct paramd_description *variable)
{
    for (size_t i = 0; i < variable->option_count; i++)
        if (strcmp(variable->options[i].name, "max_rows") == 0)
            return (uint64_t)variable->options[i].number;
    return 0;
}

/* Or else a variable that evicts would take every row, and silently keep only some. */
static bool check_max_rows(struct file_task *task, const struct import_item *item,
                           struct error *error)
{
    struct paramd_description *variable;
    if (!task_succeeded(task, paramd_describe(task->client, item->name, &variable, &task->problem),
                        error))
        return false;
    uint64_t keys = (uint64_t)item->array.shape[0], max_rows = max_rows_of(variable);
    uint64_t shards = variable->shard_count;
    paramd_free(variable);
    /* Each shard's share is rounded up. */
    return !max_rows || keys <= (max_rows + shards - 1) / shards * shards ||
           fail(error, ERROR_EXHAUSTED,
                "it has %" PRIu64 " keys, but the variable's max_rows is %" PRIu64, keys, max_rows);
}

static bool check_all_fit(struct file_task *task, const struct import_plan *plan,
                          struct error *error)
{
    for (const struct import_item *item = plan->items; item < plan->items + plan->count; item++)
        if (item->keys && !check_max_rows(task, item, error))
            return import_plan_blame(plan, item, error);
    return true;
}

/* Before anything is assigned, so that no import fails after it has been done. */
static bool make_report(const struct import_plan *plan, struct error *error)
{
    plan->request->report->bytes = plan->bytes;
    bool ok = request_reserve(plan->request, plan->count, error);
    for (const struct import_item *item = plan->items; ok && item < plan->items + plan->count;
         item++) {
        const struct tensor_entry *tensor = item->tensor;
        struct phrase keys = keys_tensor_name(tensor->name);
        ok = request_report(plan->request,
                            (struct paramd_file_tensor){
                                tensor->name, tensor->dtype, tensor->shape, tensor->rank,
                                item->skipped, item->skipped ? NULL : item->name, item->dtype,
                                item->keys ? keys.text : NULL, .created = item->created},
                            error);
    }
    return ok;
}

static bool assign_all(struct file_task *task, const struct import_plan *plan, struct error *error)
{
    task_begin_phase(task, "importing", plan->bytes);
    size_t overwritten = 0;
    for (const struct import_item *item = plan->items; item < plan->items + plan->count; item++) {
        if (item->skipped)
            continue;
        plan->request->changed |= !item->created;
        const struct mapped_file *file = import_source_file(&plan->source, item->tensor);
        if (!blocks_upload(task, item->variable, NULL, item->keys, file, &item->array, error)) {
            if (overwritten)
                error_append(error, "; before it, the import had assigned %s",
                             format_counted(overwritten, "existing variable").text);
            return fail_within(error, "stopped at tensor '%s'", item->tensor->name);
        }
        overwritten += !item->created;
    }
    return true;
}

/* Adds to the error what became of them. */
static void drop_created(const struct import_plan *plan, struct error *error)
{
    paramd_client *cleaner = NULL;
    size_t dropped = 0, left = 0;
    for (const struct import_item *item = plan->items; item < plan->items + plan->count; item++) {
        if (!item->created)
            continue;
        /* After one failure, each of the rest would wait out its timeout too. */
        bool can =
            !left && (cleaner || !client_connect_to_clean_up(plan->request->task.client, &cleaner));
        enum paramd_code code = can ? paramd_drop(cleaner, item->name, NULL) : PARAMD_TIMEOUT;
        if (code == PARAMD_OK || code == PARAMD_NOT_FOUND)
            dropped++;
        else
            left++;
    }
    paramd_close(cleaner);
    plan->request->changed |= left > 0;
    if (left)
        error_append(error, "; %s could not be dropped, and may hold zeros",
                     format_counted(left, "new variable").text);
    else if (dropped)
        error_append(error, "; dropped %s again", format_counted(dropped, "new variable").text);
}

static bool carry_out(struct import_plan *plan, struct error *error)
{
    struct file_task *task = &plan->request->task;
    const struct paramd_file_options *options = &plan->request->options;
    struct paramd_definition common = {
        .rule = options->rule, .options = options->options, .option_count = options->option_count};
    if (create_missing(task, plan, &common, error) && check_all_fit(task, plan, error) &&
        make_report(plan, error) && assign_all(task, plan, error))
        return true;
    drop_created(plan, error);
    return false;
}

enum paramd_code paramd_import(paramd_client *client, const char *path,
                               const struct paramd_file_options *options,
                               struct paramd_file_report **report, struct paramd_error *error)
{
    struct file_request request;
    struct import_plan plan = {0};
    struct error problem;
    bool ok =
        request_begin(&request, client, path, options, &problem) &&
        (!request.options.average || fail(&problem, ERROR_INVALID, "'average' is for an export")) &&
        import_plan_make(&plan, &request, &problem) && carry_out(&plan, &problem);
    import_plan_free(&plan);
    return request_end(&request, ok ? NULL : &problem, report, error);
}
