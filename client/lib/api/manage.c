/* Switchover, drain, recover and rebuild, each as a step of an admin_task. */
#include "client/lib/api/admin_task.h"
#include "client/lib/api/nodes.h"
#include "common/clock.h"
#include "common/container_of.h"

#define ACTION(name) PARAMD__MANAGE_REQUEST__ACTION__##name

struct command {
    struct admin_task task;
    Paramd__ManageRequest request;
    bool was_settled; /* these two are for a switchover */
    double since;     /* it has the new primary */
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

static bool check_shard(struct command *command)
{
    const struct paramd_node_listing *listing = command->task.nodes;
    unsigned shard = command->request.shard;
    if (shard < listing->shard_count)
        return true;
    if (shard < listing->wanted_shards)
        return fail(&command->task.error, ERROR_CONFLICT,
                    "shard %u is being added and serves nothing yet; the cluster replaces its "
                    "nodes by itself",
                    shard);
    return fail(&command->task.error, ERROR_INVALID, "the shards are 0 to %zu, and not %u",
                listing->shard_count - 1, shard);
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
        admin_blame_shard(task, request->shard);
        bool may_come = task->may_apply || !nodes_is_lost(task->nodes, request->shard);
        return admin_refuse(task, may_come ? ADMIN_PATIENCE_SECONDS : 0);
    }
    if (!task->may_apply) {
        request->term = shard->term;
        command->was_settled = shard->settled;
    }
    if (shard->term <= request->term)
        return admin_ask(task, shard->primary, request, 0);
    /* The old primary needs a moment to be a standby again. */
    if (command->since == 0)
        command->since = clock_now();
    bool waits = command->was_settled && !shard->settled &&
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
        return admin_ask_any(task, &command->request);
    /* The map lists it until its shard has gone on without it. */
    error_set(&task->error, ERROR_UNAVAILABLE, "%s is down, but still counts as a copy of shard %d",
              node->address, node->shard);
    if ((size_t)node->shard >= task->nodes->shard_count)
        return admin_refuse(task, ADMIN_PATIENCE_SECONDS);
    const struct paramd_managed_shard *shard = task->nodes->shards[node->shard];
    if (shard->problem[0])
        error_append(&task->error, ", and %s. %s", shard->problem, shard->remedy);
    bool may_pass = task->may_apply || !nodes_is_lost(task->nodes, (size_t)node->shard);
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
    size_t needed = nodes_count_needed(listing);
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
    admin_blame_shard(task, shard);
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
    return admin_ask_any(task, &command->request);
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
