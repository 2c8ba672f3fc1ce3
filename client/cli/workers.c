/* paramctl workers: a row for each rank of each group. */
#include "client/cli/workers.h"

#include <stdio.h>
#include <string.h>

#include "client/cli/format.h"

static const char *mode_name(const struct paramd_worker *worker)
{
    return worker->mode == PARAMD_SYNC ? "sync" : "stale";
}

json_t *worker_json(const struct paramd_worker *worker)
{
    return json_pack("{ss ss sI ss sI sI sf ss}", "group", format_printable(worker->group).text,
                     "mode", mode_name(worker), "rank", (json_int_t)worker->rank, "state",
                     worker->state, "step", (json_int_t)worker->step, "lag",
                     (json_int_t)worker->lag, "idle_seconds", worker->idle, "process",
                     format_printable(worker->process).text);
}

struct table worker_table(void)
{
    struct table table = {"llrlrrrl"};
    table_row(&table, "GROUP", "MODE", "RANK", "STATE", "STEP", "LAG", "IDLE", "PROCESS");
    return table;
}

void worker_add_row(struct table *table, const struct paramd_worker *worker)
{
    table_row(table, worker->group, mode_name(worker), format_count(worker->rank).text,
              worker->state, format_count(worker->step).text, format_count(worker->lag).text,
              format_duration(worker->idle).text, worker->process[0] ? worker->process : "-");
}

static bool run_workers(struct invocation *call, struct error *error)
{
    struct paramd_worker_listing *listing;
    if (!connect_lazily(call, error) ||
        !succeeded(call, paramd_workers(call->client, &listing, &call->problem), error))
        return false;
    const char *wanted = call->operand_count ? call->operands[0] : NULL;
    struct table table = {0};
    if (call->json)
        json_object_set_new(call->json, "workers", json_array());
    size_t shown = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const struct paramd_worker *worker = listing->workers[i];
        if (wanted && strcmp(worker->group, wanted) != 0)
            continue;
        if (!shown++ && !call->json)
            table = worker_table();
        if (call->json)
            json_array_append_new(json_object_get(call->json, "workers"), worker_json(worker));
        else
            worker_add_row(&table, worker);
    }
    paramd_free(listing);
    if (wanted && !shown)
        return fail(error, ERROR_NOT_FOUND, "there is no group '%s'", wanted);
    if (!call->json)
        shown ? table_finish(&table) : (void)puts("no worker has joined a group");
    return true;
}

const struct command workers_command = {
    .name = "workers",
    .operands = "[GROUP]",
    .max_operands = 1,
    .summary = "show the workers of each group, and who lags",
    .details =
        "LAG is how many steps a worker is behind the furthest of its group. IDLE is the time\n"
        "since it last joined, pushed or came to a barrier. Those that are 'waiting' are held\n"
        "up by the ones that are 'working' or 'expected' and lag.\n",
    .examples = "  paramctl workers\n"
                "  paramctl workers train --json\n",
    .run = run_workers,
};
