/* paramctl export: the weights of many variables, into one safetensors file. */
#include <stdlib.h>

#include "client/cli/blocks.h"
#include "client/cli/description.h"
#include "client/cli/words.h"
#include "proto/safetensors.h"

static const char AVERAGE_SLOT[] = "average";

struct export_plan {
    struct invocation *call;
    struct paramd_listing *listing;
    struct tensor_table table; /* a tensor for each chosen variable, pointing into the listing */
    size_t averaged;           /* how many of them are from AVERAGE_SLOT */
    uint64_t file_bytes;
};

/* NULL for the weights. Frozen layers and running statistics have no average, but are needed. */
static const char *slot_of(const struct export_plan *plan,
                           const struct paramd_description *variable)
{
    for (size_t i = 0; flag_value(plan->call, "average") && i < variable->slot_count; i++)
        if (strcmp(variable->slots[i], AVERAGE_SLOT) == 0)
            return AVERAGE_SLOT;
    return NULL;
}

static bool choose_variables(struct export_plan *plan, struct error *error)
{
    const struct paramd_listing *listing = plan->listing;
    struct word_list names = operands_after_first(plan->call);
    for (size_t i = 0; i < names.count; i++)
        if (!description_find(listing, names.words[i]))
            return fail(error, ERROR_NOT_FOUND, "there is no variable '%s'", names.words[i]);
    if (!listing->count) /* rather than replace a model with an empty file */
        return fail(error, ERROR_NOT_FOUND, "the cluster has no variables to export");
    plan->table.entries = allocated(calloc(listing->count, sizeof *plan->table.entries));
    for (size_t i = 0; i < listing->count; i++) {
        const struct paramd_definition *definition = listing->variables[i]->definition;
        if (names.count && !word_list_has(names, definition->name))
            continue;
        if (!description_check_complete(listing->variables[i], error))
            return false;
        plan->averaged += slot_of(plan, listing->variables[i]) != NULL;
        plan->table.entries[plan->table.count++] = (struct tensor_entry){
            definition->name, safetensors_dtype_name((enum dtype)definition->dtype),
            definition->shape, definition->rank};
    }
    return !flag_value(plan->call, "average") || plan->averaged ||
           fail(error, ERROR_INVALID,
                "none of the variables keeps an average; that takes the option 'average' at "
                "creation");
}

static int compare_offsets(const void *a, const void *b)
{
    const struct tensor_entry *left = a, *right = b;
    if (left->offset != right->offset)
        return left->offset < right->offset ? -1 : 1;
    return strcmp(left->name, right->name);
}

static bool write_tensors(struct export_plan *plan, struct replacement *file, uint64_t total_bytes,
                          struct error *error)
{
    qsort(plan->table.entries, plan->table.count, sizeof *plan->table.entries, compare_offsets);
    struct progress progress = progress_start();
    progress_begin_phase(&progress, "exporting", total_bytes);
    bool ok = true;
    for (size_t i = 0; ok && i < plan->table.count; i++) {
        const struct paramd_description *variable =
            description_find(plan->listing, plan->table.entries[i].name);
        struct selection selection;
        ok = selection_open_described(&selection, plan->call, variable, slot_of(plan, variable),
                                      error) &&
             blocks_download(plan->call, &selection, variable->definition->dtype, file, &progress,
                             error);
    }
    ok = ok && replacement_commit(file, error);
    progress_finish(&progress);
    return ok;
}

static bool write_file(struct export_plan *plan, struct error *error)
{
    size_t head_bytes;
    char *head = safetensors_lay_out(plan->table, &head_bytes, &plan->file_bytes, error);
    if (!head)
        return false;
    struct replacement file;
    bool ok = replacement_open(&file, plan->call->operands[0], error) &&
              replacement_write(&file, head, head_bytes, error) &&
              write_tensors(plan, &file, plan->file_bytes - head_bytes, error);
    replacement_close(&file);
    free(head);
    return ok;
}

static json_t *tensors_json(const struct export_plan *plan)
{
    json_t *tensors = json_array();
    for (size_t i = 0; i < plan->table.count; i++) {
        const struct tensor_entry *entry = &plan->table.entries[i];
        const struct paramd_description *variable = description_find(plan->listing, entry->name);
        json_array_append_new(tensors, json_pack("{ss so ss ss?}", "name", entry->name, "shape",
                                                 shape_json(entry->shape, entry->rank), "dtype",
                                                 dtype_words[variable->definition->dtype], "slot",
                                                 slot_of(plan, variable)));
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
    printf("exported %s to %s: %s\n", format_counted(plan->table.count, "variable").text, path.text,
           format_bytes(plan->file_bytes).text);
    for (size_t i = 0; plan->averaged && i < plan->table.count; i++) {
        const char *name = plan->table.entries[i].name;
        if (!slot_of(plan, description_find(plan->listing, name)))
            printf("%s keeps no average, so the file has its weights\n", name);
    }
}

static bool run_export(struct invocation *call, struct error *error)
{
    struct export_plan plan = {call};
    bool ok = connect_cluster(call, error) &&
              succeeded(call, paramd_list(call->client, &plan.listing, &call->problem), error) &&
              choose_variables(&plan, error) && write_file(&plan, error);
    if (ok)
        report(&plan);
    free(plan.table.entries);
    paramd_free(plan.listing);
    return ok;
}

static const struct flag export_flags[] = {
    {"average", NULL, "the slot 'average' of each variable that has one, in place of its weights"},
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
        "one is whole. During training, rows may come from different steps.\n",
    .examples = "  paramctl export model.safetensors\n"
                "  paramctl export serving.safetensors emb bias --average\n",
    .run = run_export,
};
