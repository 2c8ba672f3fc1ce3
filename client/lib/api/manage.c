/* Scale, switchover, drain, recover and rebuild, each as a step of an admin_task. */
#include <string.h>

#include "client/lib/api/admin_task.h"
#include "client/lib/api/boundary.h"
#include "client/lib/api/nodes.h"
#include "common/clock.h"
#include "common/container_of.h"

#define ACTION(name) PARAMD__MANAGE_REQUEST__ACTION__##name

/* Nodes that were started a moment ago take a while to be listed. */
static const double JOINING_SECONDS = 1;

struct command {
    struct admin_task task;
    Paramd__ManageRequest request;
    struct paramd_cluster_size size;
    bool was_seen; /* scale: the new size. Switchover: the shard, settled */
    double since;  /* scale: it needs an operator. Switchover: it has the new primary */
};

static struct command *command_of(struct admin_task *task)
{
    return CONTAINER_OF(task, struct command, task);
}

static struct command command_new(paramd_client *client, Paramd__ManageRequest__Action action,
                                  const char *phase, enum verdict (*step)(struct admin_task *))
{
    struct command command = {{client, phase, step}, PARAMD__MANAGE_REQUEST__INIT};
    command.request.action = action;
    return command;
}

/* A survey has one that answers. It is one that can use etcd, if any can. */
static enum verdict ask_any_node(struct command *command)
{
    const struct paramd_node_listing *listing = command->task.nodes;
    const struct paramd_node *best = NULL;
    for (size_t i = 0; i < listing->count; i++)
        if (listing->nodes[i]->role != PARAMD_ROLE_DOWN && (!best || best->etcd_problem[0]))
            best = listing->nodes[i];
    return best
               ? admin_ask(&command->task, best->address, &command->request, ADMIN_PATIENCE_SECONDS)
               : VERDICT_WAIT;
}

/* Notes the shard's problem, for an error. */
static void blame_shard(struct admin_task *task, size_t index)
{
    const struct paramd_managed_shard *shard = task->nodes->shards[index];
    if (shard->problem[0])
        error_set(&task->error, ERROR_UNAVAILABLE, "shard %zu: %s. %.*s", index, shard->problem,
                  (int)strlen(shard->remedy) - 1, shard->remedy);
}

static bool check_shard(struct command *command)
{
    size_t count = command->task.nodes->shard_count;
    return command->request.shard < count ||
           fail(&command->task.error, ERROR_INVALID, "the shards are 0 to %zu, and not %u",
                count - 1, command->request.shard);
}

static bool is_lost(const struct paramd_node_listing *listing, size_t shard)
{
    return !listing->shards[shard]->primary &&
           !nodes_find_role(listing, shard, PARAMD_ROLE_STANDBY);
}

/* ---- Scale */

static enum verdict wait_until_settled(struct command *command)
{
    struct admin_task *task = &command->task;
    const struct paramd_node_listing *listing = task->nodes;
    if (listing->settled)
        return VERDICT_DONE;
    admin_count_filling(task);
    task->error = (struct error){0};
    bool has_lost_shard = false;
    for (size_t shard = 0; shard < listing->shard_count; shard++) {
        has_lost_shard |= is_lost(listing, shard);
        if (!task->error.code || is_lost(listing, shard))
            blame_shard(task, shard);
    }
    size_t needed = listing->shard_count * (1 + listing->standbys);
    size_t usable = nodes_count_usable(listing, false);
    if ((task->lacks_nodes = usable < needed))
        error_set(&task->error, ERROR_UNAVAILABLE,
                  "too few nodes: the cluster needs %zu and has %zu, so it waits for %zu more",
                  needed, usable, needed - usable);
    if (!(task->lacks_nodes || has_lost_shard) || command->since == 0)
        command->since = clock_now();
    if (clock_now() > command->since + JOINING_SECONDS)
        admin_warn(task, "%s", task->error.message);
    return VERDICT_WAIT;
}

static enum verdict step_scale(struct admin_task *task)
{
    struct command *command = command_of(task);
    const struct paramd_cluster_size *size = &command->size;
    if (size->shards && size->shards != task->nodes->shard_count)
        return admin_fail(task, ERROR_UNSUPPORTED,
                          "this version cannot change the number of shards, which is %zu; save a "
                          "checkpoint, and restore it in a new cluster of %u",
                          task->nodes->shard_count, size->shards);
    if (!size->sets_standbys)
        return wait_until_settled(command);
    bool is_set = task->nodes->standbys == size->standbys;
    if (command->was_seen && !is_set)
        return admin_fail(task, ERROR_CONFLICT, "the standbys have been set to %u meanwhile",
                          task->nodes->standbys);
    if (!task->was_accepted || !is_set)
        return ask_any_node(command);
    command->was_seen = true;
    return wait_until_settled(command);
}

enum paramd_code paramd_scale(paramd_client *client, const struct paramd_cluster_size *size,
                              const struct paramd_manage_options *options,
                              struct paramd_error *error)
{
    struct command command = command_new(client, ACTION(SCALE), "settling", step_scale);
    struct error *problem = &command.task.error;
    if (size)
        command.size = *size;
    command.request.standbys = command.size.standbys;
    bool ok = check_reserved(&command.size, problem) &&
              (command.size.sets_standbys || !command.size.standbys ||
               fail(problem, ERROR_INVALID, "a number of standbys needs sets_standbys"));
    return ok ? admin_run(&command.task, options, error) : report(problem, error);
}

/* ---- Switchover */

static enum verdict step_switchover(struct admin_task *task)
{
    struct command *command = command_of(task);
    Paramd__ManageRequest *request = &command->request;
    if (!check_shard(command))
        return VERDICT_FAILED;
    const struct paramd_managed_shard *shard = task->nodes->shards[request->shard];
    if (!shard->primary) {
        blame_shard(task, request->shard);
        bool may_come = task->may_apply || !is_lost(task->nodes, request->shard);
        return admin_refuse(task, may_come ? ADMIN_PATIENCE_SECONDS : 0);
    }
    if (!task->may_apply) {
        request->term = shard->term;
        command->was_seen = shard->settled;
    }
    if (shard->term <= request->term)
        return admin_ask(task, shard->primary, request, 0);
    /* The old primary needs a moment to be a standby again. */
    if (command->since == 0)
        command->since = clock_now();
    bool waits = command->was_seen && !shard->settled &&
                 clock_now() < command->since + ADMIN_PATIENCE_SECONDS;
    return waits ? VERDICT_WAIT : VERDICT_DONE;
}

enum paramd_code paramd_switchover(paramd_client *client, unsigned shard,
                                   const struct paramd_manage_options *options,
                                   struct paramd_error *error)
{
    struct command command =
        command_new(client, ACTION(SWITCHOVER), "switching over", step_switchover);
    command.request.shard = shard;
    return admin_run(&command.task, options, error);
}

/* ---- Drain */

static enum verdict forget(struct command *command, const struct paramd_node *node)
{
    struct admin_task *task = &command->task;
    if (node->shard < 0)
        return ask_any_node(command);
    /* The map lists it until its shard has gone on without it. */
    error_set(&task->error, ERROR_UNAVAILABLE, "%s is down, but still counts as a copy of shard %d",
              node->address, node->shard);
    const struct paramd_managed_shard *shard = task->nodes->shards[node->shard];
    if (shard->problem[0])
        error_append(&task->error, ", and %s. %s", shard->problem, shard->remedy);
    bool may_pass = task->may_apply || !is_lost(task->nodes, (size_t)node->shard);
    return admin_refuse(task, may_pass ? ADMIN_PATIENCE_SECONDS : 0);
}

static enum verdict step_drain(struct admin_task *task)
{
    struct command *command = command_of(task);
    const struct paramd_node_listing *listing = task->nodes;
    const struct paramd_node *node = nodes_find(listing, command->request.address);
    if (!node && task->is_first_step)
        return admin_fail(task, ERROR_NOT_FOUND,
                          "the cluster has no node '%s'; give the address as `paramctl nodes` "
                          "shows it",
                          command->request.address);
    if (!node)
        return VERDICT_DONE;
    if (node->role == PARAMD_ROLE_DOWN)
        return forget(command, node);
    if (!task->was_accepted || !node->draining)
        return admin_ask(task, node->address, &command->request, 0);
    task->refused_since = 0;
    size_t usable = nodes_count_usable(listing, false);
    size_t needed = listing->shard_count * (1 + listing->standbys);
    if (usable < needed)
        admin_warn(task, "without this node the cluster has %zu of the %zu that it needs", usable,
                   needed);
    admin_count_filling(task);
    return node->role == PARAMD_ROLE_SPARE ? VERDICT_DONE : VERDICT_WAIT;
}

enum paramd_code paramd_drain(paramd_client *client, const char *address,
                              const struct paramd_manage_options *options,
                              struct paramd_error *error)
{
    struct command command = command_new(client, ACTION(DRAIN), "draining", step_drain);
    command.request.address = (char *)(address ? address : "");
    return admin_run(&command.task, options, error);
}

/* ---- Recover */

static enum verdict wait_for_recovery(struct admin_task *task, size_t shard)
{
    blame_shard(task, shard);
    task->lacks_nodes = !nodes_count_usable(task->nodes, true) &&
                        !nodes_find_role(task->nodes, shard, PARAMD_ROLE_SYNCING);
    if (task->lacks_nodes)
        admin_warn(task, "there is no spare to load shard %zu, so it waits for a node", shard);
    return VERDICT_WAIT;
}

static enum verdict step_recover(struct admin_task *task)
{
    struct command *command = command_of(task);
    Paramd__ManageRequest *request = &command->request;
    if (!check_shard(command))
        return VERDICT_FAILED;
    const struct paramd_managed_shard *shard = task->nodes->shards[request->shard];
    if (task->may_apply && shard->primary && shard->term > request->term)
        return VERDICT_DONE;
    if (task->was_accepted)
        return wait_for_recovery(task, request->shard);
    /* etcd may have given up on a node that is only cut off from it. */
    for (enum paramd_role role = PARAMD_ROLE_PRIMARY; role >= PARAMD_ROLE_SYNCING; role--) {
        const struct paramd_node *node = nodes_find_role(task->nodes, request->shard, role);
        if (!node)
            continue;
        bool is_whole = role != PARAMD_ROLE_SYNCING;
        error_set(&task->error, ERROR_CONFLICT, "shard %u %s not lost: %s answers as its %s",
                  request->shard, is_whole ? "is" : "is perhaps", node->address,
                  is_whole ? paramd_role_name(role) : "syncing node");
        return admin_refuse(task, is_whole ? 0 : ADMIN_PATIENCE_SECONDS);
    }
    if (!task->may_apply)
        request->term = shard->term;
    return ask_any_node(command);
}

enum paramd_code paramd_recover(paramd_client *client, unsigned shard,
                                const struct paramd_manage_options *options,
                                struct paramd_error *error)
{
    struct command command = command_new(client, ACTION(RECOVER), "recovering", step_recover);
    command.request.shard = shard;
    return admin_run(&command.task, options, error);
}

/* ---- Rebuild */

static enum verdict step_rebuild(struct admin_task *task)
{
    const struct paramd_node *troubled = NULL;
    for (size_t i = 0; i < task->nodes->count; i++) {
        const struct paramd_node *node = task->nodes->nodes[i];
        if (node->etcd_problem[0])
            troubled = node;
        if (node->role == PARAMD_ROLE_DOWN && node->shard >= 0)
            admin_warn(task, "%s is down, so what it knows of shard %d is left out", node->address,
                       node->shard);
    }
    if (task->was_accepted && !troubled)
        return VERDICT_DONE;
    enum verdict verdict =
        admin_ask(task, NULL, &command_of(task)->request, ADMIN_PATIENCE_SECONDS);
    if (verdict == VERDICT_WAIT && troubled && task->refused_since == 0)
        error_set(&task->error, ERROR_UNAVAILABLE, "%s: %s", troubled->address,
                  troubled->etcd_problem);
    return verdict;
}

enum paramd_code paramd_rebuild(paramd_client *client, const struct paramd_manage_options *options,
                                struct paramd_error *error)
{
    struct command command = command_new(client, ACTION(REBUILD), "rebuilding", step_rebuild);
    return admin_run(&command.task, options, error);
}
