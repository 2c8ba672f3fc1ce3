/* paramctl ls and describe. */
#include "client/cli/description.h"
#include "client/cli/table.h"
#include "client/cli/words.h"

static void print_listing(const struct paramd_listing *listing)
{
    struct table table = {"llrllrrl"};
    table_row(&table, "NAME", "SHAPE", "ROWS", "DTYPE", "RULE", "STEP", "MEMORY", "STATE");
    for (size_t i = 0; i < listing->count; i++) {
        const struct paramd_description *variable = listing->variables[i];
        const struct paramd_definition *definition = variable->definition;
        table_row(&table, definition->name, format_shape(definition->shape, definition->rank).text,
                  format_count(description_rows(variable)).text, dtype_words[definition->dtype],
                  definition->rule ? definition->rule : "none",
                  format_steps(variable->least_step, variable->step).text,
                  format_bytes(variable->memory_bytes).text,
                  variable->complete ? "complete" : "incomplete");
    }
    table_finish(&table);
}

static json_t *listing_json(const struct paramd_listing *listing)
{
    json_t *variables = json_array();
    for (size_t i = 0; i < listing->count; i++)
        json_array_append_new(variables, description_json(listing->variables[i]));
    return variables;
}

static bool run_ls(struct invocation *call, struct error *error)
{
    struct paramd_listing *listing;
    if (!connect_cluster(call, error) ||
        !succeeded(call,
                   paramd_job_list(call->client, flag_value(call, "job"), &listing, &call->problem),
                   error))
        return false;
    if (call->json)
        json_object_set_new(call->json, "variables", listing_json(listing));
    else
        print_listing(listing);
    paramd_free(listing);
    return true;
}

static bool run_describe(struct invocation *call, struct error *error)
{
    struct paramd_description *description;
    if (!connect_cluster(call, error) || !description_fetch(call, &description, error))
        return false;
    if (call->json)
        json_object_update_new(call->json, description_json(description));
    else
        description_print(description);
    paramd_free(description);
    return true;
}

static const struct flag ls_flags[] = {
    {"job", "JOB", "only this job's variables"},
    {NULL},
};

const struct command ls_command = {
    .name = "ls",
    .operands = "",
    .flags = ls_flags,
    .summary = "list the variables",
    .details =
        "Lists the variables by name. Memory counts weights, slots and keys, on all shards.\n",
    .examples = "  paramctl ls\n"
                "  paramctl ls --json | jq -r '.variables[].name'\n",
    .run = run_ls,
};

const struct command describe_command = {
    .name = "describe",
    .operands = "NAME",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "show a variable's definition and state",
    .details = "Shows a variable's definition, current options, slots, step, memory and rows on\n"
               "each shard. If a shard has lost it, the same create repairs it.\n",
    .examples = "  paramctl describe emb\n"
                "  paramctl describe emb --json | jq .options.lr\n",
    .run = run_describe,
};
