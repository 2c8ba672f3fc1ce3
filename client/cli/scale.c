/* paramctl scale: the number of shards and of standbys. */
#include <math.h>

#include "client/cli/format.h"
#include "client/cli/manage.h"
#include "client/cli/parse.h"
#include "client/cli/table.h"

static json_t *planned_json(size_t index, const struct paramd_planned_shard *shard)
{
    return json_pack("{sI sI sI sI sI so? ss?}", "shard", (json_int_t)index, "partitions_before",
                     (json_int_t)shard->partitions_before, "partitions_after",
                     (json_int_t)shard->partitions_after, "bytes_before",
                     (json_int_t)shard->bytes_before, "bytes_after", (json_int_t)shard->bytes_after,
                     "limit_bytes",
                     shard->limit_bytes ? json_integer((json_int_t)shard->limit_bytes) : NULL,
                     "node", shard->node[0] ? format_printable(shard->node).text : NULL);
}

static json_t *plan_json(const struct paramd_scale_plan *plan)
{
    json_t *flows = json_array(), *shards = json_array();
    for (size_t i = 0; i < plan->flow_count; i++) {
        const struct paramd_flow *flow = plan->flows[i];
        json_array_append_new(flows, json_pack("{sI sI sI sI}", "source", (json_int_t)flow->source,
                                               "target", (json_int_t)flow->target, "partitions",
                                               (json_int_t)flow->partitions, "bytes",
                                               (json_int_t)flow->bytes));
    }
    for (size_t i = 0; i < plan->shard_count; i++)
        json_array_append_new(shards, planned_json(i, plan->shards[i]));
    return json_pack("{sb sI sI sI sI sI so? so so}", "fits", plan->fits, "shards_before",
                     (json_int_t)plan->shards_before, "shards_after",
                     (json_int_t)plan->shards_after, "needed_nodes", (json_int_t)plan->needed_nodes,
                     "usable_nodes", (json_int_t)plan->usable_nodes, "bytes",
                     (json_int_t)plan->bytes, "least_seconds",
                     plan->least_time > 0 ? json_real(plan->least_time) : NULL, "flows", flows,
                     "shards", shards);
}

static void print_flows(const struct paramd_scale_plan *plan)
{
    struct table table = {"rrrr"};
    table_row(&table, "FROM", "TO", "PARTITIONS", "SIZE");
    for (size_t i = 0; i < plan->flow_count; i++) {
        const struct paramd_flow *flow = plan->flows[i];
        table_row(&table, format_count(flow->source).text, format_count(flow->target).text,
                  format_count(flow->partitions).text, format_bytes(flow->bytes).text);
    }
    table_finish(&table);
    putchar('\n');
}

static void print_plan(const struct paramd_scale_plan *plan)
{
    if (plan->flow_count)
        print_flows(plan);
    struct table table = {"rrrrl"};
    table_row(&table, "SHARD", "BEFORE", "AFTER", "LIMIT", "ON");
    for (size_t i = 0; i < plan->shard_count; i++) {
        const struct paramd_planned_shard *shard = plan->shards[i];
        table_row(&table, format_count(i).text,
                  shard->partitions_before ? format_bytes(shard->bytes_before).text : "-",
                  shard->partitions_after ? format_bytes(shard->bytes_after).text : "-",
                  shard->limit_bytes ? format_bytes(shard->limit_bytes).text : "-", shard->node);
    }
    table_finish(&table);
    printf("\ngoing from %s to %u moves %s", format_counted(plan->shards_before, "shard").text,
           plan->shards_after, format_bytes(plan->bytes).text);
    if (plan->least_time > 0)
        printf(", in at least %s", format_duration(ceil(plan->least_time)).text);
    printf("\nit needs %s, and the cluster has %u\n",
           format_counted(plan->needed_nodes, "node").text, plan->usable_nodes);
    if (plan->fits)
        puts("it fits; nothing was changed");
}

static bool run_dry(struct managing *managing, const struct paramd_cluster_size *size,
                    struct error *error)
{
    struct invocation *call = managing->call;
    struct paramd_scale_plan *plan;
    if (!managing_end(
            managing,
            paramd_plan_scale(call->client, size, &managing->options, &plan, &call->problem),
            error))
        return false;
    if (call->json)
        json_object_update_new(call->json, plan_json(plan));
    else
        print_plan(plan);
    bool fits = plan->fits || fail(error, ERROR_EXHAUSTED, "%s", plan->problem);
    paramd_free(plan);
    return fits;
}

static bool run_cancel(struct managing *managing, struct error *error)
{
    struct invocation *call = managing->call;
    if (!managing_end(managing,
                      paramd_cancel_scale(call->client, &managing->options, &call->problem), error))
        return false;
    struct paramd_node_listing *nodes;
    if (call->json || paramd_nodes(call->client, &nodes, NULL))
        return true;
    printf("the move is cancelled, and the cluster keeps its %s, with %s for each\n",
           format_counted(nodes->shard_count, "shard").text,
           format_counted(nodes->standbys, "standby").text);
    paramd_free(nodes);
    return true;
}

static bool parse_size(const struct invocation *call, struct paramd_cluster_size *size,
                       struct error *error)
{
    const char *shards = flag_value(call, "shards"), *standbys = flag_value(call, "standbys");
    const char *rate = flag_value(call, "rate");
    bool needs_shards = rate || flag_value(call, "dry-run");
    *size = (struct paramd_cluster_size){.sets_standbys = standbys, .sets_rate = rate};
    if (flag_value(call, "cancel") && (shards || standbys || needs_shards))
        return fail_usage(error, "--cancel takes no size, rate or --dry-run");
    if (needs_shards && !shards)
        return fail_usage(error, "%s needs --shards", rate ? "--rate" : "--dry-run");
    return parse_unsigned("--shards", shards, 1, &size->shards, error) &&
           parse_unsigned("--standbys", standbys, 0, &size->standbys, error) &&
           (!rate || parse_size_or_none(rate, &size->rate, error) || fail_within(error, "--rate"));
}

static bool run_scale(struct invocation *call, struct error *error)
{
    struct managing managing;
    struct paramd_cluster_size size;
    if (!parse_size(call, &size, error) || !managing_begin(&managing, call, error))
        return false;
    if (flag_value(call, "cancel"))
        return run_cancel(&managing, error);
    if (flag_value(call, "dry-run"))
        return run_dry(&managing, &size, error);
    if (!managing_end(&managing,
                      paramd_scale(call->client, &size, &managing.options, &call->problem), error))
        return false;
    if (call->json)
        return true;
    fputs("the cluster is settled", stdout);
    if (size.shards)
        printf(" at %s", format_counted(size.shards, "shard").text);
    if (size.sets_standbys)
        printf(", with %s for each shard", format_counted(size.standbys, "standby").text);
    putchar('\n');
    return true;
}

static const struct flag scale_flags[] = {
    {"shards", "N", "add or remove shards, at the top"},
    {"standbys", "K", "for each shard, from 0 to 3"},
    {"rate", "SIZE", "the most to copy in a second, such as 100M, or none"},
    {"dry-run", NULL, "only say what would move, and fail if it does not fit"},
    {"cancel", NULL, "undo the move that is under way"},
    {NULL},
};

const struct command scale_command = {
    .name = "scale",
    .operands = "",
    .flags = scale_flags,
    .summary = "set the number of shards or standbys, and wait until the cluster is settled",
    .details =
        "Training goes on meanwhile. New shards and standbys take spares, and the nodes of those\n"
        "that go become spares. A number of shards is refused if there are too few nodes for it,\n"
        "or too little memory. For standbys it waits for more nodes. Without flags it only waits.\n"
        "The same --shards with another --rate changes the rate of a running "
        "move.\n" MANAGE_DETAILS,
    .examples = "  paramctl scale --shards 4 --dry-run\n"
                "  paramctl scale --shards 4 --rate 200M\n"
                "  paramctl scale --cancel\n"
                "  paramctl scale --standbys 2\n"
                "  paramctl scale --timeout 5m   # between the steps of a rolling restart\n",
    .run = run_scale,
};
