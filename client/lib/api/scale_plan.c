#include "client/lib/api/scale_plan.h"

#include <string.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/nodes.h"
#include "client/lib/api/shard_calls.h"
#include "common/clock.h"
#include "common/container_of.h"

struct draft {
    const struct paramd_node_listing *listing;
    unsigned standbys;
    struct cluster_map map, next;
    const Paramd__Weight *weights[LIMIT_SHARDS];
    uint64_t new_base_bytes;
    struct paramd_scale_plan *plan;
    struct error problem; /* the first reason why it does not fit */
};

bool size_check(const struct paramd_cluster_size *size, struct error *error)
{
    if (!check_reserved(size, error))
        return false;
    if (size->shards > LIMIT_SHARDS)
        return fail(error, ERROR_INVALID, "a cluster has at most %d shards, not %u", LIMIT_SHARDS,
                    size->shards);
    if (size->standbys > LIMIT_STANDBYS)
        return fail(error, ERROR_INVALID, "a shard has at most %d standbys, not %u", LIMIT_STANDBYS,
                    size->standbys);
    if (size->standbys && !size->sets_standbys)
        return fail(error, ERROR_INVALID, "a number of standbys needs sets_standbys");
    if (size->rate && !size->sets_rate)
        return fail(error, ERROR_INVALID, "a rate needs sets_rate");
    return !size->sets_rate || size->shards ||
           fail(error, ERROR_INVALID, "a rate needs a number of shards");
}

uint64_t size_rate(const struct paramd_cluster_size *size,
                   const struct paramd_node_listing *listing)
{
    bool is_same = listing->move && (!size->shards || size->shards == listing->wanted_shards);
    return size->sets_rate ? size->rate : is_same ? listing->move->rate : 0;
}

/* ---- The arithmetic */

static uint64_t partition_bytes(const struct draft *draft, size_t partition)
{
    return draft->weights[draft->map.owners[partition]]->partition_bytes[partition];
}

static bool list_flows(struct draft *draft)
{
    struct paramd_scale_plan *plan = draft->plan;
    struct arena *arena = result_arena(plan);
    struct paramd_flow **flows = arena_array(arena, PARTITION_COUNT, sizeof(struct paramd_flow *));
    if (!flows)
        return false;
    plan->flows = (const struct paramd_flow *const *)flows;
    for (uint32_t source = 0; source < draft->map.shard_count; source++) {
        struct paramd_flow to[LIMIT_SHARDS] = {0};
        for (size_t partition = 0; partition < PARTITION_COUNT; partition++) {
            uint32_t target = draft->next.owners[partition];
            if (draft->map.owners[partition] == source && target != source)
                to[target] =
                    (struct paramd_flow){source, target, to[target].partitions + 1,
                                         to[target].bytes + partition_bytes(draft, partition)};
        }
        for (const struct paramd_flow *flow = to; flow < to + LIMIT_SHARDS; flow++) {
            plan->bytes += flow->bytes;
            if (flow->partitions &&
                !(flows[plan->flow_count++] = arena_copy(arena, flow, 1, sizeof *flow)))
                return false;
        }
    }
    return true;
}

/* Any node that is free, or is about to be, may get a shard that is added. */
static bool may_hold(const struct draft *draft, const struct paramd_node *node, uint32_t shard)
{
    int serving = (int)draft->map.shard_count;
    if ((int)shard < serving)
        return node->shard == (int)shard;
    bool may_be_freed =
        node->role != PARAMD_ROLE_PRIMARY && draft->standbys < draft->listing->standbys;
    return !node->draining && (node->shard < 0 || node->shard >= serving || may_be_freed);
}

static void find_limit(const struct draft *draft, uint32_t index,
                       struct paramd_planned_shard *shard)
{
    for (size_t i = 0; i < draft->listing->count; i++) {
        const struct paramd_node *node = draft->listing->nodes[i];
        if (node->memory_limit_bytes && may_hold(draft, node, index) &&
            (!shard->limit_bytes || node->memory_limit_bytes < shard->limit_bytes)) {
            shard->limit_bytes = node->memory_limit_bytes;
            shard->node = node->address;
        }
    }
}

static struct paramd_planned_shard weigh_shard(const struct draft *draft, uint32_t index)
{
    struct paramd_planned_shard shard = {cluster_map_count(&draft->map, index),
                                         cluster_map_count(&draft->next, index), .node = ""};
    uint64_t before = 0, after = 0, rest = draft->new_base_bytes;
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++) {
        before += draft->map.owners[partition] == index ? partition_bytes(draft, partition) : 0;
        after += draft->next.owners[partition] == index ? partition_bytes(draft, partition) : 0;
    }
    if (index < draft->map.shard_count) {
        const Paramd__Weight *weight = draft->weights[index];
        /* In a move, what is in use includes rows that are about to be given back. */
        rest = draft->listing->move          ? weight->base_bytes
               : weight->used_bytes > before ? weight->used_bytes - before
                                             : 0;
        shard.bytes_before = rest + before;
    }
    shard.bytes_after = shard.partitions_after ? rest + after : 0;
    find_limit(draft, index, &shard);
    return shard;
}

static bool list_shards(struct draft *draft)
{
    struct paramd_scale_plan *plan = draft->plan;
    struct arena *arena = result_arena(plan);
    plan->shard_count =
        plan->shards_before > plan->shards_after ? plan->shards_before : plan->shards_after;
    const struct paramd_planned_shard **shards =
        arena_array(arena, plan->shard_count, sizeof *shards);
    if (!(plan->shards = shards))
        return false;
    for (uint32_t i = 0; i < plan->shard_count; i++) {
        struct paramd_planned_shard shard = weigh_shard(draft, i);
        if (!draft->problem.code && shard.partitions_after > shard.partitions_before &&
            shard.limit_bytes && shard.bytes_after > shard.limit_bytes)
            error_set(&draft->problem, ERROR_EXHAUSTED,
                      "too little memory: shard %u would need %s, and node %s, which %s, has a "
                      "limit of %s for variables; %s",
                      i, size_text(shard.bytes_after).text, shard.node,
                      shard.partitions_before ? "has a copy of it" : "may get it",
                      size_text(shard.limit_bytes).text,
                      shard.partitions_before ? "raise its memory-limit, or keep more shards"
                                              : "drain it, or raise its memory-limit");
        if (!(shard.node = arena_string(arena, shard.node)) ||
            !(shards[i] = arena_copy(arena, &shard, 1, sizeof shard)))
            return false;
    }
    return true;
}

static bool finish_plan(struct draft *draft, uint64_t rate)
{
    struct paramd_scale_plan *plan = draft->plan;
    cluster_map_resize(&draft->map, plan->shards_after, &draft->next);
    if (!list_flows(draft) || !list_shards(draft))
        return false;
    plan->least_time = rate ? (double)plan->bytes / (double)rate : 0;
    plan->fits = !draft->problem.code;
    return (plan->problem = arena_string(result_arena(plan), draft->problem.message));
}

/* ---- Asking the primaries */

static bool run_whole_call(struct admin_task *task, struct call *call)
{
    if (!admin_run_call(task, call))
        return false;
    for (const struct message *message = call->messages; message; message = message->next)
        if (message->code)
            return fail(&task->error, message->code, "%s", message->problem);
    return true;
}

/* Shard 0's findings come with the present map, which the client may not have had. */
static bool read_map(struct draft *draft, struct admin_task *task)
{
    static const Paramd__DiagnoseRequest request = PARAMD__DIAGNOSE_REQUEST__INIT;
    struct engine *engine = &task->client->engine;
    struct call *call = call_shards(engine, deadline_within(task->deadline, ADMIN_PATIENCE_SECONDS),
                                    OPERATION_DIAGNOSE, &request, 0, 1);
    struct paramd_error problem;
    if (call_result(engine, call, &problem)) {
        call_free(call);
        return fail(&task->error, (enum error_code)problem.code, "%s", problem.message);
    }
    draft->map = *call->map;
    const Paramd__DiagnoseReply *reply = call->messages->reply;
    for (size_t i = 0; i < reply->n_problems; i++)
        if (strcmp(reply->problems[i]->check, "data_dir_not_shared") == 0)
            admin_warn(task, "the nodes share no data directory and have no checkpoint-remote, so "
                             "earlier checkpoints cannot be restored after a move; run `paramctl "
                             "save NAME` as soon as it is done");
    call_free(call);
    return draft->map.shard_count == draft->listing->shard_count ||
           fail(&task->error, ERROR_CONFLICT, "the number of shards is changing");
}

static struct call *prepare_weighing(struct draft *draft, struct admin_task *task)
{
    Paramd__ManageRequest request = PARAMD__MANAGE_REQUEST__INIT;
    request.action = PARAMD__MANAGE_REQUEST__ACTION__WEIGH;
    struct call *call = admin_begin_call(task);
    for (size_t shard = 0; shard < draft->listing->shard_count; shard++) {
        struct message *message =
            call_add_node(&task->client->engine, call, draft->listing->shards[shard]->primary,
                          OPERATION_MANAGE, &request);
        if (!message) {
            call_free(call);
            return NULL;
        }
        message->contents = &draft->weights[shard];
    }
    return call;
}

static bool take_weights(struct draft *draft, const struct call *call, struct error *error)
{
    for (const struct message *message = call->messages; message; message = message->next) {
        const Paramd__Weight *weight = ((const Paramd__ManageReply *)message->reply)->weight;
        if (!weight || weight->n_partition_bytes != PARTITION_COUNT)
            return fail(error, ERROR_INTERNAL, "a primary's account of its memory is malformed");
        *(const Paramd__Weight **)message->contents = weight;
        if (weight->base_bytes > draft->new_base_bytes)
            draft->new_base_bytes = weight->base_bytes;
    }
    return true;
}

static bool check_primaries(struct admin_task *task)
{
    for (size_t shard = 0; shard < task->nodes->shard_count; shard++) {
        if (!task->nodes->shards[shard]->primary) {
            admin_blame_shard(task, shard);
            return false;
        }
    }
    return true;
}

void warn_of_running_move(struct admin_task *task, const struct paramd_cluster_size *size)
{
    const struct paramd_node_listing *listing = task->nodes;
    if (nodes_is_moving(listing) && size->shards && size->shards != listing->wanted_shards)
        admin_warn(task, "a move to %zu is under way, and --shards %u replaces it",
                   listing->wanted_shards, size->shards);
}

enum verdict scale_planner_step(struct scale_planner *planner, struct admin_task *task)
{
    const struct paramd_cluster_size *size = &planner->size;
    const struct paramd_node_listing *listing = task->nodes;
    struct draft draft = {listing, size->sets_standbys ? size->standbys : listing->standbys};
    struct paramd_scale_plan outline = {.shards_before = (unsigned)listing->shard_count,
                                        .shards_after = size->shards,
                                        .needed_nodes = size->shards * (1 + draft.standbys),
                                        .usable_nodes =
                                            (unsigned)nodes_count_usable(listing, false)};
    if (planner->began == 0)
        planner->began = clock_now();
    warn_of_running_move(task, size);
    if (outline.shards_after > outline.shards_before &&
        outline.usable_nodes < outline.needed_nodes) {
        error_set(&draft.problem, ERROR_EXHAUSTED,
                  "too few nodes: %u shards need %u and the cluster has %u, so start %u more",
                  size->shards, outline.needed_nodes, outline.usable_nodes,
                  outline.needed_nodes - outline.usable_nodes);
        task->error = draft.problem;
        if ((task->lacks_nodes = clock_now() < planner->began + JOINING_SECONDS))
            return VERDICT_WAIT;
    }
    if (!check_primaries(task) || !read_map(&draft, task))
        return admin_refuse(task, ADMIN_PATIENCE_SECONDS);
    struct call *call = prepare_weighing(&draft, task);
    bool ok = run_whole_call(task, call) && take_weights(&draft, call, &task->error);
    if (ok && (draft.plan = planner->plan = result_new(sizeof outline)))
        *draft.plan = outline;
    ok = ok && ((draft.plan && finish_plan(&draft, size_rate(size, listing))) ||
                fail_no_memory(&task->error));
    call_free(call);
    if (!ok)
        return admin_refuse(task, ADMIN_PATIENCE_SECONDS);
    task->error = (struct error){0};
    task->refused_since = 0;
    return VERDICT_DONE;
}

/* ---- The dry run */

struct dry_run {
    struct admin_task task;
    struct scale_planner planner;
};

static enum verdict step_dry_run(struct admin_task *task)
{
    return scale_planner_step(&CONTAINER_OF(task, struct dry_run, task)->planner, task);
}

enum paramd_code paramd_plan_scale(paramd_client *client, const struct paramd_cluster_size *size,
                                   const struct paramd_manage_options *options,
                                   struct paramd_scale_plan **plan, struct paramd_error *error)
{
    struct dry_run run = {{client, "planning", step_dry_run}};
    *plan = NULL;
    if (size)
        run.planner.size = *size;
    if (!size_check(&run.planner.size, &run.task.error) ||
        !(run.planner.size.shards ||
          fail(&run.task.error, ERROR_INVALID, "a plan needs a number of shards")))
        return report(&run.task.error, error);
    enum paramd_code code = admin_run(&run.task, options, error);
    if (code)
        paramd_free(run.planner.plan);
    else
        *plan = run.planner.plan;
    return code;
}
