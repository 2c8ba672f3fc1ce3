/*
 * paramctl import: safetensors files, into the weights of many variables.
 *
 * Only the shards know whether a new variable is valid and fits. So all are created before any is
 * assigned, and a failure drops them again, which also leaves none that is partly zeros.
 */
#include <inttypes.h>

#include "client/cli/blocks.h"
#include "client/cli/description.h"
#include "client/cli/import_plan.h"
#include "client/cli/interruption.h"
#include "client/cli/keys_tensor.h"
#include "client/cli/parse.h"
#include "client/cli/words.h"

/* What all new variables have in common. The rest is every client's default. */
static bool read_optimizer(struct invocation *call, struct paramd_definition *common,
                           struct paramd_option *options, struct error *error)
{
    struct word_list words = flag_values(call, "option");
    *common = (struct paramd_definition){
        .rule = flag_value(call, "rule"), .options = options, .option_count = words.count};
    return parse_options(words, options, error);
}

static bool create_variable(struct invocation *call, struct import_item *item,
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
        paramd_open(call->client, definition.name, &item->variable, NULL) == PARAMD_NOT_FOUND;
    enum paramd_code code =
        paramd_create(call->client, &definition, &item->variable, &call->problem);
    /* One that was cut short may be on some shards. */
    item->created = missing && (!code || code == PARAMD_CANCELLED || code == PARAMD_TIMEOUT);
    return succeeded(call, code, error);
}

static bool create_missing(struct invocation *call, struct import_plan *plan,
                           const struct paramd_definition *common, struct error *error)
{
    for (struct import_item *item = plan->items; item < plan->items + plan->count; item++)
        if (!item->skipped && !item->variable &&
            !(interruption_check(error) && create_variable(call, item, *common, error)))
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
static bool check_max_rows(struct invocation *call, const struct import_item *item,
                           struct error *error)
{
    struct paramd_description *variable;
    if (!succeeded(call, paramd_describe(call->client, item->name, &variable, &call->problem),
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

static bool check_all_fit(struct invocation *call, const struct import_plan *plan,
                          struct error *error)
{
    for (const struct import_item *item = plan->items; item < plan->items + plan->count; item++)
        if (item->keys && !check_max_rows(call, item, error))
            return import_plan_blame(plan, item, error);
    return true;
}

static bool assign_all(struct invocation *call, const struct import_plan *plan,
                       struct progress *progress, struct error *error)
{
    progress_begin_phase(progress, "importing", plan->bytes);
    size_t overwritten = 0;
    for (const struct import_item *item = plan->items; item < plan->items + plan->count; item++) {
        if (item->skipped)
            continue;
        const struct mapped_file *file = import_source_file(&plan->source, item->tensor);
        if (!blocks_upload(call, item->variable, item->keys, file, &item->array, progress, error)) {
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
static void drop_created(struct invocation *call, const struct import_plan *plan,
                         struct error *error)
{
    interruption_acknowledge();
    size_t dropped = 0, left = 0;
    for (const struct import_item *item = plan->items; item < plan->items + plan->count; item++) {
        if (!item->created)
            continue;
        /* After one failure, each of the rest would wait out its timeout too. */
        enum paramd_code code = left ? PARAMD_TIMEOUT : paramd_drop(call->client, item->name, NULL);
        if (code == PARAMD_OK || code == PARAMD_NOT_FOUND)
            dropped++;
        else
            left++;
    }
    if (left)
        error_append(error, "; %s could not be dropped, and may hold zeros",
                     format_counted(left, "new variable").text);
    else if (dropped)
        error_append(error, "; dropped %s again", format_counted(dropped, "new variable").text);
}

static json_t *item_json(const struct import_item *item)
{
    const struct tensor_entry *tensor = item->tensor;
    const char *outcome = item->skipped ? "skipped" : item->created ? "created" : "assigned";
    bool renamed = !item->skipped && strcmp(item->name, tensor->name) != 0;
    return json_pack("{ss so ss ss ss* ss* ss* ss*}", "name", format_printable(tensor->name).text,
                     "shape", shape_json(tensor->shape, tensor->rank), "file_dtype",
                     format_printable(tensor->dtype).text, "outcome", outcome, "dtype",
                     item->skipped ? NULL : dtype_words[item->dtype], "reason", item->skipped,
                     "keys", item->keys ? keys_tensor_name(tensor->name).text : NULL, "variable",
                     renamed ? item->name : NULL);
}

static void report_json(json_t *json, const struct import_plan *plan)
{
    json_t *tensors = json_array();
    for (size_t i = 0; i < plan->count; i++)
        json_array_append_new(tensors, item_json(&plan->items[i]));
    json_object_update_new(
        json,
        json_pack("{ss so}", "file", format_printable(plan->source.path).text, "tensors", tensors));
}

static void report_text(const struct import_plan *plan)
{
    size_t skipped = 0, created = 0;
    for (const struct import_item *item = plan->items; item < plan->items + plan->count; item++) {
        struct phrase name = format_shown(item->tensor->name);
        if (item->skipped)
            printf("skipped %s: %s\n", name.text, format_shown(item->skipped).text);
        else if (item->dtype != item->array.dtype)
            printf("converted %s from %s to %s\n", name.text, dtype_words[item->array.dtype],
                   dtype_words[item->dtype]);
        skipped += item->skipped != NULL;
        created += item->created;
    }
    printf("imported %s: %zu assigned, %zu created, %zu skipped\n",
           format_shown(plan->source.path).text, plan->count - created - skipped, created, skipped);
}

static bool carry_out(struct invocation *call, struct import_plan *plan,
                      const struct paramd_definition *common, struct progress *progress,
                      struct error *error)
{
    interruption_catch();
    if (create_missing(call, plan, common, error) && check_all_fit(call, plan, error) &&
        assign_all(call, plan, progress, error))
        return true;
    drop_created(call, plan, error);
    return false;
}

static bool run_import(struct invocation *call, struct error *error)
{
    struct paramd_definition common;
    struct paramd_option options[LIMIT_OPTIONS];
    if (!read_optimizer(call, &common, options, error))
        return false;
    struct import_plan plan;
    struct progress progress = progress_start();
    bool ok = import_plan_make(&plan, call, &progress, error) &&
              carry_out(call, &plan, &common, &progress, error);
    progress_finish(&progress);
    if (ok && call->json)
        report_json(call->json, &plan);
    else if (ok)
        report_text(&plan);
    import_plan_free(&plan);
    return ok;
}

static const struct flag import_flags[] = {
    {"skip", "NAME", "leave this tensor out; may be repeated"},
    {"strip-prefix", "TEXT", "take this off each tensor's name that begins with it"},
    {"add-prefix", "TEXT", "then put this in front of each name"},
    {"job", "JOB", "then put JOB/ in front, so that the variables are that job's"},
    {"rule", "RULE", "the optimizer of new variables; without one they take no pushes"},
    {"option", "OPTION=VALUE", "an option of that optimizer; may be repeated"},
    {NULL},
};

const struct command import_command = {
    .name = "import",
    .operands = "FILE [NAME]...",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .flags = import_flags,
    .summary = "load weights from a safetensors file or a model's folder",
    .details =
        "Loads all tensors of a safetensors file, or those named. A variable that exists gets\n"
        "the values in its own dtype, and keeps its optimizer, slots and step. Any other is\n"
        "created. Integer and bool tensors are skipped, and listed. A file that is refused\n"
        "changes nothing. To keep the workers' own definitions, let them create first.\n"
        "A tensor NAME with an I64 tensor NAME:keys beside it is a keyed variable's rows. Of\n"
        "repeated keys the last wins, and keys that the file lacks keep their rows.\n"
        "FILE may also be a Hugging Face model's folder, or its model.safetensors.index.json.\n"
        "NAME and --skip take the names in the file.\n",
    .examples = "  paramctl import pretrained.safetensors\n"
                "  paramctl import pretrained.safetensors emb.weight --rule adam --option lr=1e-4\n"
                "  paramctl import gpt.safetensors --skip attn.mask\n"
                "  paramctl import models/t5-small --job ranker --add-prefix model/\n",
    .run = run_import,
};
