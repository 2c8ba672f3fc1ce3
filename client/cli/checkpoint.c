/* paramctl save, restore and verify: long calls that show progress and can be cancelled. */
#include "client/cli/checkpoint_list.h"
#include "client/cli/interruption.h"
#include "client/cli/parse.h"
#include "client/cli/progress.h"
#include "common/clock.h"

static const double LEAST_TIMEOUT_SECONDS = 0.001; /* since 0 would mean an hour */

struct operation {
    enum paramd_code (*call)(paramd_client *client, const char *name,
                             const struct paramd_checkpoint_options *options,
                             struct paramd_error *error);
    const char *done; /* for the report */
};

/* Warnings wait for the end, so that they do not break up the line of progress. */
struct watch {
    struct progress progress;
    json_t *warnings;
};

static void note_progress(void *watch, const char *phase, uint64_t done, uint64_t total)
{
    progress_report(&((struct watch *)watch)->progress, phase, done, total);
}

static void note_warning(void *watch, const char *message)
{
    json_array_append_new(((struct watch *)watch)->warnings,
                          json_string(format_printable(message).text));
}

static void report_warnings(struct invocation *call, const char *name, json_t *warnings)
{
    for (size_t i = 0; i < json_array_size(warnings); i++)
        fprintf(stderr, "paramctl: warning: checkpoint %s: %s\n", format_shown(name).text,
                format_shown(json_string_value(json_array_get(warnings, i))).text);
    if (call->json && json_array_size(warnings))
        json_object_set(call->json, "warnings", warnings);
    json_decref(warnings);
}

static bool perform(struct invocation *call, struct operation operation, const char *name,
                    double started, struct error *error)
{
    struct word_list only = flag_values(call, "only"), into = flag_values(call, "into");
    struct watch watch = {progress_start()};
    struct paramd_checkpoint_options options = {
        .variables = (const char *const *)only.words,
        .variable_count = only.count,
        .weights_only = flag_value(call, "weights-only"),
        .progress = note_progress,
        .progress_context = &watch,
        .warn = note_warning,
        .incremental = flag_value(call, "incremental"),
        .job = flag_value(call, "job"),
        .into = (const char *const *)into.words,
        .into_job = flag_value(call, "into-job"),
    };
    if (!parse_seconds(call, "timeout", &options.timeout, error))
        return false;
    /* Connecting counts, in whole seconds so that an error quotes a round number. */
    double spent = (double)(long)(clock_now() - started);
    if (options.timeout)
        options.timeout = options.timeout > spent ? options.timeout - spent : LEAST_TIMEOUT_SECONDS;
    interruption_catch();
    watch.warnings = json_array();
    enum paramd_code code = operation.call(call->client, name, &options, &call->problem);
    progress_finish(&watch.progress);
    report_warnings(call, name, watch.warnings);
    if (succeeded(call, code, error))
        return true;
    if (operation.call == paramd_restore && !options.into && !options.into_job &&
        call->problem.outcome != PARAMD_NOT_APPLIED)
        error_append(error, "; the shards may refuse requests until a restore succeeds");
    return false;
}

static void report(struct invocation *call, const char *done, const char *name, double seconds)
{
    struct word_list only = flag_values(call, "only");
    bool weights_only = flag_value(call, "weights-only");
    if (call->json) {
        json_object_update_new(call->json, json_pack("{ss sf}", "name", format_printable(name).text,
                                                     "seconds", seconds));
        return;
    }
    printf("%s %s", done, weights_only ? "the weights of " : "");
    if (only.count)
        printf("%s from ",
               only.count == 1 ? format_shown(only.words[0]).text : "the chosen variables");
    printf("checkpoint %s", format_shown(name).text);
    if (flag_value(call, "into-job"))
        printf(" into job %s", format_shown(flag_value(call, "into-job")).text);
    else if (flag_value(call, "into"))
        printf(" into %s",
               only.count == 1 ? format_shown(flag_value(call, "into")).text : "new ones");
    printf(" in %.1f s\n", seconds);
}

static bool run(struct invocation *call, struct operation operation, struct error *error)
{
    double started = clock_now();
    if (call->operand_count && flag_value(call, "consistent"))
        return fail_usage(error, "--consistent chooses the checkpoint, so it takes no name");
    if (flag_value(call, "into") &&
        (flag_value(call, "into-job") ||
         flag_values(call, "into").count != flag_values(call, "only").count))
        return fail_usage(error, "--into needs one --only each time, and no --into-job");
    if (!connect_cluster(call, error))
        return false;
    /* The library could pick the newest, but would not say which that was. */
    struct phrase newest;
    if (!call->operand_count && !checkpoint_list_newest(call, &newest, error))
        return false;
    const char *name = call->operand_count ? call->operands[0] : newest.text;
    if (!perform(call, operation, name, started, error))
        return false;
    report(call, operation.done, name, clock_now() - started);
    return true;
}

static bool run_save(struct invocation *call, struct error *error)
{
    return run(call, (struct operation){paramd_save, "saved"}, error);
}

static bool run_restore(struct invocation *call, struct error *error)
{
    return run(call, (struct operation){paramd_restore, "restored"}, error);
}

static bool run_verify(struct invocation *call, struct error *error)
{
    return run(call, (struct operation){paramd_verify, "verified"}, error);
}

#define TIMEOUT_DETAILS "--timeout is for the whole, and defaults to an hour. Ctrl-C cancels.\n"

static const struct flag save_flags[] = {
    {"job", "JOB", "only this job's variables, in a checkpoint of its own"},
    {"incremental", NULL, "write only the rows that changed since the last save"},
    {NULL},
};

const struct command save_command = {
    .name = "save",
    .operands = "NAME",
    .min_operands = 1,
    .max_operands = 1,
    .flags = save_flags,
    .summary = "save a checkpoint in the daemons' data directory",
    .details =
        "Saves every variable, with its optimizer's state, while training goes on. An old\n"
        "checkpoint of that name is replaced only once the new one is whole.\n" TIMEOUT_DETAILS,
    .examples = "  paramctl save epoch-3\n",
    .run = run_save,
};

static const struct flag restore_flags[] = {
    {"into", "NEW", "make the variable of an --only under this new name"},
    {"into-job", "JOB", "make the variables as new ones of this job"},
    {"consistent", NULL, "the newest checkpoint that is not from after a loss, or rolled back"},
    {"job", "JOB", "one of this job's checkpoints; other jobs are left alone"},
    {"only", "VARIABLE", "this variable alone; may be repeated"},
    {"weights-only", NULL, "a variable that exists keeps its optimizer, slots and step"},
    {NULL},
};

enum { RESTORE_ONLY_FLAGS = 2 }; /* which come first */

const struct command restore_command = {
    .name = "restore",
    .operands = "[NAME]",
    .max_operands = 1,
    .flags = restore_flags,
    .summary = "load a checkpoint, by default the newest",
    .details =
        "Makes the cluster what it was at a checkpoint, by default the newest, on any number\n"
        "of shards. It does not ask first. With --only or --weights-only, all else is left\n"
        "alone. The shards verify the files first, and a failure then changes nothing. After\n"
        "a failure while loading, they refuse requests until a restore succeeds.\n"
        "With --into or --into-job it makes new variables, all or none, and disturbs "
        "nobody.\n" TIMEOUT_DETAILS,
    .examples = "  paramctl restore --consistent   # after a shard has lost state\n"
                "  paramctl restore epoch-3 --only emb --only bias --weights-only\n"
                "  paramctl restore epoch-3 --job ranker --into-job trial\n",
    .run = run_restore,
};

const struct command verify_command = {
    .name = "verify",
    .operands = "[NAME]",
    .max_operands = 1,
    .flags = restore_flags + RESTORE_ONLY_FLAGS,
    .summary = "check that a checkpoint is intact",
    .details =
        "Has each shard read and check all that the same restore would load, from the named\n"
        "checkpoint or the newest. It changes nothing.\n" TIMEOUT_DETAILS,
    .examples = "  paramctl verify\n"
                "  paramctl verify epoch-3 --only emb --weights-only\n",
    .run = run_verify,
};
