/* paramctl checkpoints, and the choice of the newest. */
#include "client/cli/checkpoint_list.h"

#include <time.h>

#include "client/cli/table.h"

static bool fetch(struct invocation *call, struct paramd_checkpoint_listing **listing,
                  struct error *error)
{
    return succeeded(call, paramd_checkpoints(call->client, listing, &call->problem), error);
}

bool checkpoint_list_newest(struct invocation *call, struct phrase *name, struct error *error)
{
    struct paramd_checkpoint_listing *listing;
    if (!fetch(call, &listing, error))
        return false;
    *name = (struct phrase){""};
    for (size_t i = 0; i < listing->count; i++) {
        const struct paramd_checkpoint *checkpoint = listing->checkpoints[i];
        if (checkpoint->problem[0])
            fprintf(stderr, "paramctl: passing over checkpoint %s: %s\n",
                    format_shown(checkpoint->name).text, format_shown(checkpoint->problem).text);
        else
            snprintf(name->text, sizeof name->text, "%s", checkpoint->name);
    }
    paramd_free(listing);
    return name->text[0] || fail(error, ERROR_NOT_FOUND, "there is no usable checkpoint");
}

static struct phrase format_time(double seconds)
{
    struct phrase out = {"?"};
    struct tm parts;
    /* It comes from a file, so it may be beyond any time_t. */
    if (seconds >= 0 && seconds < 0x1p62 && gmtime_r(&(time_t){(time_t)seconds}, &parts))
        strftime(out.text, sizeof out.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return out;
}

static json_t *checkpoint_json(const struct paramd_checkpoint *checkpoint)
{
    struct phrase name = format_printable(checkpoint->name);
    if (checkpoint->problem[0])
        return json_pack("{ss ss}", "name", name.text, "problem",
                         format_printable(checkpoint->problem).text);
    return json_pack("{ss ss sb sI sI sI}", "name", name.text, "time",
                     format_time(checkpoint->time).text, "timed", checkpoint->timed, "shards",
                     (json_int_t)checkpoint->shard_count, "variables",
                     (json_int_t)checkpoint->variables, "bytes", (json_int_t)checkpoint->bytes);
}

static json_t *listing_json(const struct paramd_checkpoint_listing *listing)
{
    json_t *checkpoints = json_array();
    for (size_t i = 0; i < listing->count; i++)
        json_array_append_new(checkpoints, checkpoint_json(listing->checkpoints[i]));
    return checkpoints;
}

static void print_listing(const struct paramd_checkpoint_listing *listing)
{
    struct table table = {"lllrrrl"};
    table_row(&table, "NAME", "SAVED", "KIND", "SHARDS", "VARIABLES", "SIZE");
    for (size_t i = 0; i < listing->count; i++) {
        const struct paramd_checkpoint *checkpoint = listing->checkpoints[i];
        if (checkpoint->problem[0])
            table_row(&table, checkpoint->name, "-", "unusable", "-", "-", "-",
                      checkpoint->problem);
        else
            table_row(
                &table, checkpoint->name, format_time(checkpoint->time).text,
                checkpoint->timed ? "timed" : "named", format_count(checkpoint->shard_count).text,
                format_count(checkpoint->variables).text, format_bytes(checkpoint->bytes).text);
    }
    table_finish(&table);
}

static bool run_checkpoints(struct invocation *call, struct error *error)
{
    struct paramd_checkpoint_listing *listing;
    if (!connect_lazily(call, error) || !fetch(call, &listing, error))
        return false;
    if (call->json)
        json_object_set_new(call->json, "checkpoints", listing_json(listing));
    else if (listing->count)
        print_listing(listing);
    else
        puts("there are no checkpoints");
    paramd_free(listing);
    return true;
}

const struct command checkpoints_command = {
    .name = "checkpoints",
    .operands = "",
    .summary = "list the checkpoints",
    .details =
        "Lists the complete checkpoints that shard 0 has, oldest first. A 'timed' one is from\n"
        "save-every, and is deleted in its turn; a 'named' one stays. It reads only the\n"
        "manifests: verify checks the rest.\n",
    .examples = "  paramctl checkpoints\n"
                "  paramctl checkpoints --json | jq -r '.checkpoints[-1].name'\n",
    .run = run_checkpoints,
};
