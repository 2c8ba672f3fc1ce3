/* paramctl switchover, drain, recover and rebuild. */
#include "client/cli/manage.h"

#include "client/cli/format.h"
#include "client/cli/interruption.h"
#include "client/cli/parse.h"
#include "common/clock.h"

static void note_progress(void *managing, const char *phase, uint64_t done, uint64_t total)
{
    progress_report(&((struct managing *)managing)->progress, phase, done, total);
}

static void note_move(void *context, const struct paramd_move *move)
{
    struct progress *progress = &((struct managing *)context)->progress;
    progress->time_left = move->time_left;
    progress_report(progress, move->phase, move->done_bytes, move->total_bytes);
    progress->time_left = 0;
}

/* At once, since the command may be waiting for the operator. */
static void note_warning(void *context, const char *message)
{
    struct managing *managing = context;
    progress_finish(&managing->progress);
    fprintf(stderr, "paramctl: warning: %s\n", format_shown(message).text);
    json_t *json = managing->call->json;
    if (!json)
        return;
    json_object_update_missing_new(json, json_pack("{s[]}", "warnings"));
    json_array_append_new(json_object_get(json, "warnings"),
                          json_string(format_printable(message).text));
}

bool managing_begin(struct managing *managing, struct invocation *call, struct error *error)
{
    *managing = (struct managing){
        call, progress_start(), {0, note_progress, managing, note_warning, note_move}};
    if (!parse_seconds(call, "timeout", &managing->options.timeout, error) ||
        !connect_lazily(call, error))
        return false;
    interruption_catch();
    return true;
}

bool managing_end(struct managing *managing, enum paramd_code code, struct error *error)
{
    progress_finish(&managing->progress);
    if (!code && managing->call->json)
        json_object_set_new(managing->call->json, "seconds",
                            json_real(clock_now() - managing->progress.started));
    return succeeded(managing->call, code, error);
}

/* Only for the report, so a failure to find it out fails nothing. */
static void report_primary(struct invocation *call, unsigned shard)
{
    struct paramd_node_listing *listing;
    const char *primary =
        paramd_nodes(call->client, &listing, NULL) || shard >= listing->shard_count
            ? NULL
            : listing->shards[shard]->primary;
    if (call->json)
        json_object_update_new(call->json,
                               json_pack("{sI ss?}", "shard", (json_int_t)shard, "primary",
                                         primary ? format_printable(primary).text : NULL));
    else
        printf("shard %u has a new primary%s%s\n", shard, primary ? ", " : "",
               primary ? format_shown(primary).text : "");
    paramd_free(listing);
}

static bool replace_primary(struct invocation *call, __typeof__(paramd_recover) *replace,
                            struct error *error)
{
    struct managing managing;
    unsigned shard = 0;
    if (!parse_unsigned("SHARD", call->operands[0], 0, &shard, error) ||
        !managing_begin(&managing, call, error) ||
        !managing_end(&managing, replace(call->client, shard, &managing.options, &call->problem),
                      error))
        return false;
    report_primary(call, shard);
    return true;
}

static bool run_switchover(struct invocation *call, struct error *error)
{
    return replace_primary(call, paramd_switchover, error);
}

const struct command switchover_command = {
    .name = "switchover",
    .operands = "SHARD",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "have a shard's primary trade places with a standby",
    .details =
        "Nothing is lost, and clients see a short pause. It needs etcd, and a standby that is in\n"
        "sync.\n" MANAGE_DETAILS,
    .examples = "  paramctl switchover 0\n",
    .run = run_switchover,
};

static bool run_recover(struct invocation *call, struct error *error)
{
    if (!replace_primary(call, paramd_recover, error))
        return false;
    if (!call->json)
        puts(
            "It is back at its newest checkpoint, or empty if it had none. Run 'paramctl doctor'.\n"
            "If its old primary is only frozen or cut off, stop that process: it could still "
            "serve.");
    return true;
}

const struct command recover_command = {
    .name = "recover",
    .operands = "SHARD",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "give up a lost shard's state for its newest checkpoint",
    .details =
        "For a shard with no live copy. A spare loads the newest checkpoint, and all later pushes\n"
        "to the shard are lost. It does not ask first, but refuses while a node with that state\n"
        "answers or is alive in etcd. First stop any node of the shard that is frozen or cut\n"
        "off: this command cannot, and the node could go on serving.\n" MANAGE_DETAILS,
    .examples = "  paramctl recover 1 && paramctl restore --consistent\n",
    .run = run_recover,
};

static bool run_drain(struct invocation *call, struct error *error)
{
    struct managing managing;
    const char *address = call->operands[0];
    if (!managing_begin(&managing, call, error) ||
        !managing_end(&managing,
                      paramd_drain(call->client, address, &managing.options, &call->problem),
                      error))
        return false;
    if (call->json)
        json_object_set_new(call->json, "address", json_string(format_printable(address).text));
    else
        printf("%s has no copy of any shard, and can go\n", format_shown(address).text);
    return true;
}

const struct command drain_command = {
    .name = "drain",
    .operands = "ADDR",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "move a node's work elsewhere, so that it can be stopped",
    .details =
        "A spare takes the node's place if there is one, and a primary hands its shard over. The\n"
        "node then stays idle until it is restarted. A shard's only copy needs a spare. A node\n"
        "that is down is forgotten. ADDR is as nodes shows it.\n" MANAGE_DETAILS,
    .examples = "  paramctl drain ps3:7470\n",
    .run = run_drain,
};

static bool run_rebuild(struct invocation *call, struct error *error)
{
    struct managing managing;
    if (!managing_begin(&managing, call, error) ||
        !managing_end(&managing, paramd_rebuild(call->client, &managing.options, &call->problem),
                      error))
        return false;
    if (!call->json)
        puts("etcd has the map, and every node that answers can use it");
    return true;
}

const struct command rebuild_command = {
    .name = "rebuild",
    .operands = "",
    .summary = "put the map back after etcd was wiped or restored",
    .details =
        "Has every node write to etcd what it remembers of the map, where that is newer. It\n"
        "changes no variable, and does nothing if etcd is up to date.\n" MANAGE_DETAILS,
    .examples = "  paramctl rebuild --server ps0:7470,ps1:7470\n",
    .run = run_rebuild,
};
