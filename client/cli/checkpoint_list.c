/* paramctl checkpoints, and the choice of the newest. */
#include "client/cli/checkpoint_list.h"

#include "client/cli/table.h"
#include "common/history.h"

static bool fetch(struct invocation *call, struct paramd_checkpoint_listing **listing,
                  struct error *error)
{
    return succeeded(
        call,
        paramd_job_checkpoints(call->client, flag_value(call, "job"), listing, &call->problem),
        error);
}

bool checkpoint_list_newest(struct invocation *call, struct phrase *name, struct error *error)
{
    struct paramd_checkpoint_listing *listing;
    if (!fetch(call, &listing, error))
        return false;
    *name = (struct phrase){""};
    bool consistent = flag_value(call, "consistent");
    for (size_t i = 0; i < listing->count; i++) {
        const struct paramd_checkpoint *checkpoint = listing->checkpoints[i];
        if (checkpoint->problem[0])
            fprintf(stderr, "paramctl: passing over checkpoint %s: %s\n",
                    format_shown(checkpoint->name).text, format_shown(checkpoint->problem).text);
        else if (!consistent || checkpoint->name == listing->consistent)
            snprintf(name->text, sizeof name->text, "%s", checkpoint->name);
    }
    paramd_free(listing);
    return name->text[0] ||
           fail(error, ERROR_NOT_FOUND,
                consistent ? NO_CONSISTENT_CHECKPOINT : "there is no usable checkpoint");
}

static json_t *checkpoint_json(const struct paramd_checkpoint *checkpoint)
{
    struct phrase name = format_printable(checkpoint->name);
    if (checkpoint->problem[0])
        return json_pack("{ss ss}", "name", name.text, "problem",
                         format_printable(checkpoint->problem).text);
    return json_pack("{ss ss sb sI sI sI ss sI sI sb sb}", "name", name.text, "time",
                     format_time(checkpoint->time).text, "timed", checkpoint->timed, "shards",
                     (json_int_t)checkpoint->shard_count, "variables",
                     (json_int_t)checkpoint->variables, "bytes", (json_int_t)checkpoint->bytes,
                     "cluster", format_printable(checkpoint->cluster_name).text, "step",
                     (json_int_t)checkpoint->step, "least_step", (json_int_t)checkpoint->least_step,
                     "after_loss", checkpoint->after_loss, "rolled_back", checkpoint->rolled_back);
}

static json_t *listing_json(const struct paramd_checkpoint_listing *listing)
{
    json_t *checkpoints = json_array();
    for (size_t i = 0; i < listing->count; i++)
        json_array_append_new(checkpoints, checkpoint_json(listing->checkpoints[i]));
    return checkpoints;
}

static const char *note_on(const struct paramd_checkpoint *checkpoint,
                           const struct paramd_checkpoint_listing *listing)
{
    if (checkpoint->after_loss)
        return "AFTER A LOSS";
    if (checkpoint->rolled_back)
        return "rolled back";
    return checkpoint->name == listing->consistent ? "newest consistent" : "";
}

static void print_listing(const struct paramd_checkpoint_listing *listing)
{
    struct table table = {"lllrrrrl"};
    table_row(&table, "NAME", "SAVED", "KIND", "SHARDS", "VARIABLES", "SIZE", "STEP", "NOTE");
    for (size_t i = 0; i < listing->count; i++) {
        const struct paramd_checkpoint *checkpoint = listing->checkpoints[i];
        if (checkpoint->problem[0])
            table_row(&table, checkpoint->name, "-", "unusable", "-", "-", "-", "-",
                      checkpoint->problem);
        else
            table_row(
                &table, checkpoint->name, format_time(checkpoint->time).text,
                checkpoint->timed ? "timed" : "named", format_count(checkpoint->shard_count).text,
                format_count(checkpoint->variables).text, format_bytes(checkpoint->bytes).text,
                format_steps(checkpoint->least_step, checkpoint->step).text,
                note_on(checkpoint, listing));
    }
    table_finish(&table);
}

static bool delete_checkpoint(struct invocation *call, const char *name, struct error *error)
{
    struct paramd_checkpoint_options options = {.job = flag_value(call, "job")};
    if (!connect_cluster(call, error) ||
        !succeeded(call, paramd_delete_checkpoint(call->client, name, &options, &call->problem),
                   error))
        return false;
    if (call->json)
        json_object_set_new(call->json, "deleted", json_string(format_printable(name).text));
    else
        printf("deleted checkpoint %s\n", format_shown(name).text);
    return true;
}

static bool run_checkpoints(struct invocation *call, struct error *error)
{
    if (flag_values(call, "delete").count > 1)
        return fail_usage(error, "--delete takes one checkpoint at a time");
    if (flag_value(call, "delete"))
        return delete_checkpoint(call, flag_value(call, "delete"), error);
    struct paramd_checkpoint_listing *listing;
    if (!connect_lazily(call, error) || !fetch(call, &listing, error))
        return false;
    if (call->json)
        json_object_update_new(
            call->json,
            json_pack("{so ss?}", "checkpoints", listing_json(listing), "consistent",
                      listing->consistent ? format_printable(listing->consistent).text : NULL));
    else if (listing->count)
        print_listing(listing);
    else
        puts("there are no checkpoints");
    paramd_free(listing);
    return true;
}

static const struct flag checkpoints_flags[] = {
    {"job", "JOB", "this job's checkpoints, in place of the cluster's"},
    {"delete", "NAME", "remove that one from every shard, without asking"},
    {NULL},
};

const struct command checkpoints_command = {
    .name = "checkpoints",
    .operands = "",
    .flags = checkpoints_flags,
    .summary = "list the checkpoints, or delete one",
    .details =
        "Lists the complete checkpoints that shard 0 has, oldest first. A 'timed' one is from\n"
        "save-every, and is deleted in its turn; a 'named' one stays. It reads only the\n"
        "manifests: verify checks the rest. STEP is that of the variable that had got furthest.\n"
        "One that is marked AFTER A LOSS may mix rows of different moments.\n",
    .examples = "  paramctl checkpoints\n"
                "  paramctl checkpoints --json | jq -r '.checkpoints[-1].name'\n",
    .run = run_checkpoints,
};
