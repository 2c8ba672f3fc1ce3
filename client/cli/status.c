/* paramctl status: a row for each shard, whether or not it answers. */
#include <inttypes.h>

#include "client/cli/description.h"
#include "client/cli/nodes.h"

/* The rows of all keyed variables on a shard. */
static uint64_t keys_on(const struct paramd_listing *listing, size_t shard)
{
    uint64_t keys = 0;
    for (size_t i = 0; i < listing->count; i++)
        if (description_keyed(listing->variables[i]))
            keys += listing->variables[i]->shard_rows[shard];
    return keys;
}

/* It takes every shard, and the same ones, so the status must do without it if need be. */
static struct paramd_listing *list_beside(paramd_client *client,
                                          const struct paramd_cluster_status *status)
{
    struct paramd_listing *listing;
    if (paramd_list(client, &listing, NULL))
        return NULL;
    if (!listing->count || listing->variables[0]->shard_count == status->shard_count)
        return listing;
    paramd_free(listing);
    return NULL;
}

static json_t *shard_json(size_t index, const struct paramd_shard_status *shard,
                          const struct paramd_listing *listing)
{
    json_t *object =
        json_pack("{sI ss ss}", "shard", (json_int_t)index, "address",
                  format_printable(shard->address).text, "state", paramd_code_name(shard->code));
    if (shard->code) {
        json_object_set_new(object, "problem", json_string(format_printable(shard->problem).text));
        return object;
    }
    json_object_set_new(object, "version", json_string(shard->version));
    json_object_set_new(object, "instruction_set", json_string(shard->instruction_set));
    json_object_set_new(object, "uptime_seconds", json_real(shard->uptime));
    json_object_set_new(object, "round_trip_seconds", json_real(shard->round_trip));
    const struct {
        const char *key;
        uint64_t value;
    } counts[] = {{"threads", shard->threads},
                  {"variables", shard->variables},
                  {"memory_bytes", shard->memory_bytes},
                  {"memory_limit_bytes", shard->memory_limit_bytes},
                  {"rows_pushed", shard->rows_pushed},
                  {"rows_pulled", shard->rows_pulled},
                  {"repeats_dropped", shard->repeats_dropped},
                  {"request_memory_bytes", shard->request_memory_bytes},
                  {"calls", shard->calls},
                  {"requests", shard->requests},
                  {"request_errors", shard->request_errors},
                  {"bytes_received", shard->bytes_received},
                  {"bytes_sent", shard->bytes_sent}};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        json_object_set_new(object, counts[i].key, json_integer((json_int_t)counts[i].value));
    json_object_set_new(object, "keys",
                        listing ? json_integer((json_int_t)keys_on(listing, index)) : json_null());
    return object;
}

static json_t *loss_json(const struct paramd_loss *loss)
{
    return !loss ? json_null()
                 : json_pack("{si ss ss}", "shard", (int)loss->shard, "time",
                             format_time(loss->time).text, "cause",
                             format_printable(loss->cause).text);
}

static json_t *status_json(const struct paramd_cluster_status *status,
                           const struct paramd_listing *listing)
{
    json_t *shards = json_array();
    for (size_t i = 0; i < status->shard_count; i++) {
        json_t *shard = shard_json(i, status->shards[i], listing);
        if (status->managed)
            json_object_set_new(shard, "replication",
                                replication_json(status->shards[i]->replication));
        json_array_append_new(shards, shard);
    }
    return json_pack("{ss sI so so}", "cluster", format_printable(status->name).text, "epoch",
                     (json_int_t)status->epoch, "shards", shards, "state_lost",
                     loss_json(status->loss));
}

static void add_shard(struct table *table, size_t index, const struct paramd_shard_status *shard,
                      const struct paramd_listing *listing)
{
    if (shard->code) {
        table_row(table, format_count(index).text, shard->address, "-", "-", "-", "-", "-", "-",
                  "-", "-", "-", "-", shard->problem);
        return;
    }
    table_row(table, format_count(index).text, shard->address, shard->version,
              shard->instruction_set, format_count(shard->threads).text,
              format_duration(shard->uptime).text, format_count(shard->variables).text,
              listing ? format_count(keys_on(listing, index)).text : "-",
              format_bytes(shard->memory_bytes).text, format_bytes(shard->memory_limit_bytes).text,
              format_count(shard->rows_pushed).text, format_count(shard->rows_pulled).text, "ok");
}

static void print_status(const struct paramd_cluster_status *status,
                         const struct paramd_listing *listing)
{
    printf("cluster '%s', epoch %" PRIu64 "\n", format_printable(status->name).text, status->epoch);
    struct table table = {"rlllrrrrrrrrl"};
    table_row(&table, "SHARD", "ADDRESS", "VERSION", "KERNELS", "THREADS", "UPTIME", "VARS", "KEYS",
              "MEMORY", "LIMIT", "PUSHED", "PULLED", "STATE");
    for (size_t i = 0; i < status->shard_count; i++)
        add_shard(&table, i, status->shards[i], listing);
    table_finish(&table);
    if (status->loss)
        printf("STATE LOST on shard %u, noticed at %s: %s\n"
               "The model may mix rows of different moments. Run 'paramctl doctor'.\n",
               status->loss->shard, format_time(status->loss->time).text,
               format_shown(status->loss->cause).text);
}

static bool check_shards(const struct paramd_cluster_status *status, struct error *error)
{
    size_t failed = 0;
    enum paramd_code code = PARAMD_OK;
    for (size_t i = 0; i < status->shard_count; i++) {
        failed += status->shards[i]->code != PARAMD_OK;
        code = code ? code : status->shards[i]->code;
    }
    return !failed || fail(error, (enum error_code)code, "%zu of %zu shards cannot be used", failed,
                           status->shard_count);
}

static void add_nodes(struct invocation *call)
{
    struct paramd_node_listing *nodes;
    if (paramd_nodes(call->client, &nodes, NULL))
        return; /* then the shards' rows have the problem */
    if (call->json) {
        json_object_update_missing_new(call->json, nodes_json(nodes));
    } else {
        putchar('\n');
        nodes_print_tables(nodes);
        nodes_print_verdict(nodes);
    }
    paramd_free(nodes);
}

static bool run_status(struct invocation *call, struct error *error)
{
    struct paramd_cluster_status *status;
    if (!connect_lazily(call, error) ||
        !succeeded(call, paramd_status(call->client, &status, &call->problem), error))
        return false;
    bool ok = check_shards(status, error);
    struct paramd_listing *listing = ok ? list_beside(call->client, status) : NULL;
    if (call->json)
        json_object_update_new(call->json, status_json(status, listing));
    else
        print_status(status, listing);
    if (status->managed)
        add_nodes(call);
    paramd_free(listing);
    paramd_free(status);
    return ok;
}

const struct command status_command = {
    .name = "status",
    .operands = "",
    .summary = "show the state of each shard",
    .details =
        "Shows each shard's state, keys, memory, and rows pushed and pulled. One that is down,\n"
        "or disagrees about the cluster, has the problem in its row, and the command fails.\n"
        "Lost state is reported below the table, and does not make it fail: doctor does.\n"
        "For a managed cluster it adds what nodes shows.\n",
    .examples = "  paramctl status\n"
                "  paramctl status --server ps0:7470 --timeout 60   # wait for it to start\n",
    .run = run_status,
};
