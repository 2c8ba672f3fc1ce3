/* paramctl set and drop. */
#include <inttypes.h>
#include <string.h>

#include "client/cli/description.h"
#include "client/cli/parse.h"
#include "common/limits.h"

static bool check_set_usage(const struct invocation *call, uint64_t *step, struct error *error)
{
    const char *rule = flag_value(call, "rule"), *step_text = flag_value(call, "step");
    if (step_text && !parse_uint64(step_text, step))
        return fail_usage(error, "--step takes a whole number of at least 0, not '%s'", step_text);
    if (flag_value(call, "keep-slots") && !rule)
        return fail_usage(error, "--keep-slots needs --rule");
    if (step_text && (rule || call->operand_count > 1))
        return fail_usage(error, "--step takes no --rule or options; set those first");
    return step_text || rule || call->operand_count > 1 ||
           fail_usage(error, "set needs NAME OPTION=VALUE..., or NAME with --rule or --step");
}

static enum paramd_code set(struct invocation *call, const struct paramd_option *options,
                            uint64_t step)
{
    const char *name = call->operands[0], *rule = flag_value(call, "rule");
    size_t count = call->operand_count - 1;
    if (flag_value(call, "step"))
        return paramd_set_step(call->client, name, step, &call->problem);
    if (!rule)
        return paramd_set(call->client, name, options, count, &call->problem);
    return paramd_set_rule(call->client, name, strcmp(rule, "none") == 0 ? NULL : rule, options,
                           count, flag_value(call, "keep-slots"), &call->problem);
}

static bool run_set(struct invocation *call, struct error *error)
{
    const char *name = call->operands[0];
    struct paramd_option options[LIMIT_OPTIONS];
    uint64_t step = 0;
    struct paramd_description *now;
    if (!check_set_usage(call, &step, error) ||
        !parse_options(operands_after_first(call), options, error) ||
        !connect_cluster(call, error) || !succeeded(call, set(call, options, step), error) ||
        !description_fetch(call, &now, error))
        return false;
    if (call->json)
        json_object_update_new(call->json, description_json(now));
    else if (flag_value(call, "rule") || flag_value(call, "step"))
        printf("%s: %s at step %" PRIu64 "%s%s\n", format_shown(name).text,
               now->definition->rule ? now->definition->rule : "no rule", now->step,
               now->option_count ? ", " : "", format_options(now->options, now->option_count).text);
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

static const struct flag set_flags[] = {
    {"rule", "RULE", "switch to this rule, or to 'none', with these options"},
    {"keep-slots", NULL, "with --rule: keep the step, and the slots that both rules have"},
    {"step", "N", "go on as if N pushes had been made"},
    {NULL},
};

const struct command set_command = {
    .name = "set",
    .operands = "NAME [OPTION=VALUE]...",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .flags = set_flags,
    .summary = "change a variable's options, rule or step",
    .details = "Changes options of a variable's optimizer for all later pushes, and shows them.\n"
               "A keyed variable also has max_rows, when_full, idle_steps and idle_seconds.\n"
               "With --rule it keeps its weights and keys, and its slots and step start afresh.\n",
    .examples = "  paramctl set emb lr=1e-4\n"
                "  paramctl set w momentum=0.95 nesterov=true\n"
                "  paramctl set users max_rows=1e6 when_full=evict\n"
                "  paramctl set emb --rule amsgrad lr=1e-3 --keep-slots\n"
                "  paramctl set emb --step 5000\n",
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
