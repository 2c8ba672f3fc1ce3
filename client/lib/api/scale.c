/* Asks for another number of shards or standbys, or cancels a move, and waits for the outcome. */
#include <stdio.h>
#include <string.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/nodes.h"
#include "client/lib/api/scale_plan.h"
#include "common/clock.h"
#include "common/container_of.h"

/* Every node reads etcd several times in the first. The others keep passing troubles unsaid. */
static const double SPREADING_SECONDS = 1, LASTING_SECONDS = 2, WARNING_GAP_SECONDS = 10;

struct scaler {
    struct admin_task task;
    struct scale_planner planner;
    Paramd__ManageRequest request;
    size_t goal; /* the number of shards that it waits for; 0 for any */

    uint64_t version; /* the latest that it has seen */
    uint64_t asked_version;
    double asked_at;
    bool was_seen; /* the nodes have shown what it asked for, so it must not ask again */

    double troubled_since, warned_at;
    char warning[ERROR_MESSAGE_BYTES];
};

static struct scaler scaler_new(paramd_client *client, const char *phase,
                                enum verdict (*step)(struct admin_task *))
{
    struct scaler scaler = {{client, phase, step}, .request = PARAMD__MANAGE_REQUEST__INIT};
    scaler.request.action = PARAMD__MANAGE_REQUEST__ACTION__SCALE;
    return scaler;
}

/* A look can be older than the last, if the node that knew most has stopped answering. */
static bool is_current(struct scaler *scaler)
{
    if (scaler->task.nodes->version < scaler->version)
        return false;
    scaler->version = scaler->task.nodes->version;
    return true;
}

static enum verdict ask(struct scaler *scaler)
{
    scaler->asked_version = scaler->version;
    enum verdict verdict = admin_ask_any(&scaler->task, &scaler->request);
    scaler->asked_at = clock_now();
    return verdict;
}

/* For nodes that do not show what was accepted. To ask again could undo another's cancel. */
static bool was_overruled(const struct scaler *scaler)
{
    return scaler->was_seen || (scaler->version > scaler->asked_version &&
                                clock_now() > scaler->asked_at + SPREADING_SECONDS);
}

static enum verdict fail_overruled(struct scaler *scaler)
{
    struct admin_task *task = &scaler->task;
    const struct paramd_node_listing *listing = task->nodes;
    if (!scaler->goal || listing->wanted_shards == scaler->goal)
        return admin_fail(task, ERROR_CONFLICT, "the standbys have been set to %u meanwhile",
                          listing->standbys);
    if (nodes_is_moving(listing))
        return admin_fail(task, ERROR_CONFLICT,
                          "the move has been replaced meanwhile, by one from %zu to %zu",
                          listing->shard_count, listing->wanted_shards);
    return admin_fail(task, ERROR_CONFLICT,
                      "the move has been cancelled or replaced meanwhile, and the number of shards "
                      "is %zu, not %zu",
                      listing->shard_count, scaler->goal);
}

/* ---- Waiting */

static void warn_if_lasting(struct scaler *scaler, bool is_troubled, double lasting)
{
    struct admin_task *task = &scaler->task;
    double now = clock_now();
    if (!is_troubled || scaler->troubled_since == 0)
        scaler->troubled_since = now;
    if (now <= scaler->troubled_since + lasting ||
        strcmp(scaler->warning, task->error.message) == 0 ||
        (scaler->warning[0] && now < scaler->warned_at + WARNING_GAP_SECONDS))
        return;
    snprintf(scaler->warning, sizeof scaler->warning, "%s", task->error.message);
    scaler->warned_at = now;
    task->has_warned = false;
    admin_warn(task, "%s", scaler->warning);
}

/* A lost shard counts before the others. Gives whether there is one. */
static bool blame_shards(struct admin_task *task)
{
    bool has_lost_shard = false;
    for (size_t shard = 0; shard < task->nodes->shard_count; shard++) {
        bool is_lost = nodes_is_lost(task->nodes, shard);
        has_lost_shard |= is_lost;
        if (!task->error.code || is_lost)
            admin_blame_shard(task, shard);
    }
    return has_lost_shard;
}

static enum verdict wait_for_move(struct scaler *scaler)
{
    struct admin_task *task = &scaler->task;
    const struct paramd_move *move = task->move = task->nodes->move;
    task->done_bytes = move->done_bytes;
    task->total_bytes = move->total_bytes;
    task->error = (struct error){0};
    if (move->problem[0])
        error_set(&task->error, ERROR_UNAVAILABLE, "the move is held up: %s", move->problem);
    if (move->remedy[0])
        error_append(&task->error, ". %.*s", (int)strlen(move->remedy) - 1, move->remedy);
    warn_if_lasting(scaler, blame_shards(task) || move->problem[0], LASTING_SECONDS);
    return VERDICT_WAIT;
}

static enum verdict wait_until_settled(struct scaler *scaler)
{
    struct admin_task *task = &scaler->task;
    const struct paramd_node_listing *listing = task->nodes;
    if (listing->settled)
        return VERDICT_DONE;
    if (listing->move)
        return wait_for_move(scaler);
    admin_count_filling(task);
    task->error = (struct error){0};
    bool has_lost_shard = blame_shards(task);
    size_t needed = nodes_count_needed(listing), usable = nodes_count_usable(listing, false);
    if ((task->lacks_nodes = usable < needed))
        error_set(&task->error, ERROR_UNAVAILABLE,
                  "too few nodes: the cluster needs %zu and has %zu, so it waits for %zu more",
                  needed, usable, needed - usable);
    if (task->error.code && scaler->goal && !task->is_first_step)
        error_prefix(&task->error, "the number of shards is now %zu, but it is not settled",
                     listing->shard_count);
    warn_if_lasting(scaler, task->lacks_nodes || has_lost_shard, JOINING_SECONDS);
    return VERDICT_WAIT;
}

/* ---- Scale */

static bool is_set(const struct scaler *scaler)
{
    const struct paramd_cluster_size *size = &scaler->planner.size;
    const struct paramd_node_listing *listing = scaler->task.nodes;
    return (!scaler->goal || listing->wanted_shards == scaler->goal) &&
           (!size->sets_standbys || listing->standbys == size->standbys);
}

/* It asks for nothing new, so it only joins the wait. */
static bool only_waits(const struct scaler *scaler)
{
    const struct paramd_cluster_size *size = &scaler->planner.size;
    const struct paramd_node_listing *listing = scaler->task.nodes;
    return (!size->shards && !size->sets_standbys) ||
           (nodes_is_moving(listing) && is_set(scaler) &&
            size_rate(size, listing) == listing->move->rate);
}

static enum verdict check_and_ask(struct scaler *scaler)
{
    struct admin_task *task = &scaler->task;
    struct scale_planner *planner = &scaler->planner;
    const struct paramd_node_listing *listing = task->nodes;
    if (!planner->plan && scaler->goal && scaler->goal != listing->shard_count &&
        scaler->goal != listing->wanted_shards) {
        enum verdict verdict = scale_planner_step(planner, task);
        if (verdict != VERDICT_DONE)
            return verdict;
        if (!planner->plan->fits)
            return admin_fail(task, ERROR_EXHAUSTED, "%s; nothing was changed",
                              planner->plan->problem);
    }
    warn_of_running_move(task, &planner->size);
    scaler->request.rate = size_rate(&planner->size, listing);
    return ask(scaler);
}

static enum verdict step_scale(struct admin_task *task)
{
    struct scaler *scaler = CONTAINER_OF(task, struct scaler, task);
    const struct paramd_cluster_size *size = &scaler->planner.size;
    const struct paramd_node_listing *listing = task->nodes;
    if (!is_current(scaler))
        return VERDICT_WAIT;
    if (!task->was_accepted && !scaler->was_seen && !only_waits(scaler))
        return check_and_ask(scaler);
    /* With no size, it waits for whichever move it finds. */
    if (!size->shards && !size->sets_standbys &&
        (!scaler->goal || scaler->goal == listing->shard_count))
        scaler->goal = listing->wanted_shards;
    if (!is_set(scaler))
        return was_overruled(scaler) ? fail_overruled(scaler) : VERDICT_WAIT;
    scaler->was_seen = true;
    task->sequel = nodes_is_moving(listing) && scaler->goal
                       ? "the move goes on: `paramctl scale` waits for it again, and `paramctl "
                         "scale --cancel` keeps the present shards"
                       : NULL;
    return wait_until_settled(scaler);
}

enum paramd_code paramd_scale(paramd_client *client, const struct paramd_cluster_size *size,
                              const struct paramd_manage_options *options,
                              struct paramd_error *error)
{
    struct scaler scaler = scaler_new(client, "settling", step_scale);
    if (size) {
        if (!size_check(size, &scaler.task.error))
            return report(&scaler.task.error, error);
        scaler.planner.size = *size;
        scaler.goal = scaler.request.shards = size->shards;
        scaler.request.sets_standbys = size->sets_standbys;
        scaler.request.standbys = size->standbys;
    }
    enum paramd_code code = admin_run(&scaler.task, options, error);
    paramd_free(scaler.planner.plan);
    return code;
}

/* ---- Cancel */

/* It does not wait until the cluster is settled, since a lack of nodes is a reason to cancel. */
static enum verdict step_cancel(struct admin_task *task)
{
    struct scaler *scaler = CONTAINER_OF(task, struct scaler, task);
    const struct paramd_node_listing *listing = task->nodes;
    if (task->is_first_step && !nodes_is_moving(listing))
        return admin_fail(task, ERROR_CONFLICT,
                          "there is no move to cancel, and the number of shards is %zu",
                          listing->shard_count);
    if (task->is_first_step)
        scaler->goal = listing->shard_count;
    if (!is_current(scaler))
        return VERDICT_WAIT;
    if (listing->shard_count != scaler->goal)
        return admin_fail(task, ERROR_CONFLICT,
                          "it was too late to cancel: the number of shards is now %zu, and "
                          "`paramctl scale --shards %zu` goes back",
                          listing->shard_count, scaler->goal);
    if (nodes_is_moving(listing) && !task->was_accepted && !scaler->was_seen)
        return ask(scaler);
    if (nodes_is_moving(listing))
        return was_overruled(scaler) ? fail_overruled(scaler) : VERDICT_WAIT;
    scaler->was_seen = true;
    return listing->move ? wait_for_move(scaler) : VERDICT_DONE;
}

enum paramd_code paramd_cancel_scale(paramd_client *client,
                                     const struct paramd_manage_options *options,
                                     struct paramd_error *error)
{
    struct scaler scaler = scaler_new(client, "cancelling", step_cancel);
    scaler.request.cancels = true;
    return admin_run(&scaler.task, options, error);
}
