/* paramctl grow, rename and copy. */
#include "client/cli/description.h"
#include "client/cli/interruption.h"
#include "client/cli/parse.h"

/* So that Ctrl-C says what became of the change. */
static bool begin(struct invocation *call, struct error *error)
{
    if (!connect_cluster(call, error))
        return false;
    interruption_catch();
    return true;
}

static bool describe_result(struct invocation *call, const char *name, struct error *error)
{
    struct paramd_description *now;
    if (!succeeded(call, paramd_describe(call->client, name, &now, &call->problem), error))
        return false;
    json_object_update_new(call->json, description_json(now));
    paramd_free(now);
    return true;
}

static bool run_grow(struct invocation *call, struct error *error)
{
    const char *name = call->operands[0];
    uint64_t rows;
    if (!parse_uint64(call->operands[1], &rows))
        return fail_usage(error, "ROWS is the whole number of rows that it is to have, not '%s'",
                          call->operands[1]);
    if (!begin(call, error) ||
        !succeeded(call, paramd_grow(call->client, name, rows, &call->problem), error))
        return false;
    if (call->json)
        return describe_result(call, name, error);
    printf("%s has %s\n", format_shown(name).text, format_counted(rows, "row").text);
    return true;
}

typedef enum paramd_code naming_fn(paramd_client *client, const char *name, const char *new_name,
                                   struct paramd_error *error);

static bool run_naming(struct invocation *call, naming_fn *naming, const char *done,
                       struct error *error)
{
    const char *name = call->operands[0], *new_name = call->operands[1];
    if (!begin(call, error) ||
        !succeeded(call, naming(call->client, name, new_name, &call->problem), error))
        return false;
    if (call->json)
        return describe_result(call, new_name, error);
    printf("%s %s to %s\n", done, format_shown(name).text, format_shown(new_name).text);
    return true;
}

static bool run_rename(struct invocation *call, struct error *error)
{
    return run_naming(call, paramd_rename, "renamed", error);
}

static bool run_copy(struct invocation *call, struct error *error)
{
    const char *job = flag_value(call, "job"), *new_job = flag_value(call, "into-job");
    if (call->operand_count == 2 && !job && !new_job)
        return run_naming(call, paramd_copy, "copied", error);
    if (call->operand_count || !job || !new_job)
        return fail_usage(error, "copy needs NAME NEW, or --job JOB --into-job NEW");
    if (!begin(call, error) ||
        !succeeded(call, paramd_copy_job(call->client, job, new_job, &call->problem), error))
        return false;
    if (call->json)
        json_object_set_new(call->json, "job", json_string(format_printable(new_job).text));
    else
        printf("copied job %s to %s\n", format_shown(job).text, format_shown(new_job).text);
    return true;
}

#define EDIT_DETAILS "It happens on all shards or on none, and first waits for any save to end.\n"

const struct command grow_command = {
    .name = "grow",
    .operands = "NAME ROWS",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "add rows to a variable",
    .details =
        "Adds rows, with their initial values, until the variable has ROWS. Running workers\n"
        "go on with the rows that they know.\n" EDIT_DETAILS,
    .examples = "  paramctl grow emb 2000000\n",
    .run = run_grow,
};

const struct command rename_command = {
    .name = "rename",
    .operands = "NAME NEW",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "give a variable another name",
    .details = "No variable may have the new name. Workers that use the old one get an "
               "error.\n" EDIT_DETAILS,
    .examples = "  paramctl rename emb ranker/emb\n",
    .run = run_rename,
};

static const struct flag copy_flags[] = {
    {"job", "JOB", "in place of NAME: all of this job's variables"},
    {"into-job", "JOB", "in place of NEW: the job that gets the copies"},
    {NULL},
};

const struct command copy_command = {
    .name = "copy",
    .operands = "[NAME NEW]",
    .max_operands = 2,
    .flags = copy_flags,
    .summary = "copy a variable, or a job's, on the servers",
    .details =
        "Makes a new variable with the same weights, slots, options and step, while training\n"
        "goes on.\n" EDIT_DETAILS,
    .examples = "  paramctl copy emb emb-before-tuning\n"
                "  paramctl copy --job ranker --into-job trial\n",
    .run = run_copy,
};
