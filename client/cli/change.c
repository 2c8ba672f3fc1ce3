/* paramctl set and drop. */
#include "client/cli/description.h"
#include "client/cli/parse.h"
#include "common/limits.h"

static bool run_set(struct invocation *call, struct error *error)
{
    const char *name = call->operands[0];
    struct paramd_option options[LIMIT_OPTIONS];
    size_t count = call->operand_count - 1;
    struct paramd_description *now;
    if (!parse_options(operands_after_first(call), options, error) ||
        !connect_cluster(call, error) ||
        !succeeded(call, paramd_set(call->client, name, options, count, &call->problem), error) ||
        !description_fetch(call, &now, error))
        return false;
    if (call->json)
        json_object_update_new(call->json, description_json(now));
    else
        printf("%s: %s\n", format_shown(name).text,
               format_options(now->options, now->option_count).text);
    paramd_free(now);
    return true;
}

static bool drop_job(struct invocation *call, const char *job, struct error *error)
{
    struct paramd_listing *listing;
    if (!connect_cluster(call, error) ||
        !succeeded(call, paramd_job_list(call->client, job, &listing, &call->problem), error))
        return false;
    size_t count = listing->count;
    paramd_free(listing);
    if (!succeeded(call, paramd_drop_job(call->client, job, &call->problem), error))
        return false;
    if (call->json)
        json_object_update_new(call->json, json_pack("{ss sI}", "job", format_printable(job).text,
                                                     "variables", (json_int_t)count));
    else
        printf("dropped %s of job %s\n", format_counted(count, "variable").text,
               format_shown(job).text);
    return true;
}

static bool run_drop(struct invocation *call, struct error *error)
{
    const char *job = flag_value(call, "job");
    if (!job == !call->operand_count)
        return fail_usage(error, job ? "drop takes NAME or --job, not both"
                                     : "drop needs NAME, or --job JOB");
    if (job)
        return drop_job(call, job, error);
    const char *name = call->operands[0];
    if (!connect_cluster(call, error) ||
        !succeeded(call, paramd_drop(call->client, name, &call->problem), error))
        return false;
    if (call->json)
        json_object_set_new(call->json, "name", json_string(name));
    else
        printf("dropped %s\n", format_shown(name).text);
    return true;
}

const struct command set_command = {
    .name = "set",
    .operands = "NAME OPTION=VALUE...",
    .min_operands = 2,
    .max_operands = SIZE_MAX,
    .summary = "change a variable's options",
    .details = "Changes options of a variable's optimizer for all later pushes, and shows them.\n"
               "A keyed variable also has max_rows, when_full, idle_steps and idle_seconds.\n",
    .examples = "  paramctl set emb lr=1e-4\n"
                "  paramctl set w momentum=0.95 nesterov=true\n"
                "  paramctl set users max_rows=1e6 when_full=evict\n",
    .run = run_set,
};

static const struct flag drop_flags[] = {
    {"job", "JOB", "in place of NAME: all of this job's variables"},
    {NULL},
};

const struct command drop_command = {
    .name = "drop",
    .operands = "[NAME]",
    .max_operands = 1,
    .flags = drop_flags,
    .summary = "delete a variable, or a job's",
    .details = "Deletes a variable and its slots from every shard. It does not ask first.\n",
    .examples = "  paramctl drop emb\n",
    .run = run_drop,
};
