/*
 * The loop of an operator's command on a managed cluster: look at the nodes, take a step, pause.
 * The nodes do the work, so giving up undoes nothing. It runs on the caller's thread.
 */
#ifndef LIB_ADMIN_TASK_H
#define LIB_ADMIN_TASK_H

#include "client/lib/api/client.h"

enum verdict { VERDICT_WAIT, VERDICT_DONE, VERDICT_FAILED };

/* For a refusal that passes by itself: etcd elects a leader, or lets a dead node's record go. */
enum { ADMIN_PATIENCE_SECONDS = 6 };

struct admin_task {
    /* From the command. */
    paramd_client *client;
    const char *phase;
    enum verdict (*step)(struct admin_task *task);

    /* For a step to read. */
    struct paramd_node_listing *nodes;
    bool is_first_step;
    bool was_accepted; /* by the nodes that were asked */
    bool may_apply;    /* that, or an answer is missing */

    /* For a step to set. */
    bool keeps_nodes; /* the later steps need no new look */
    bool lacks_nodes; /* these four are reset before each step */
    uint64_t done_bytes, total_bytes;
    const struct paramd_move *move; /* that it waits for */
    const char *sequel; /* what goes on if the wait is ended; NULL for just the change */
    struct error error; /* why it has failed, or what it waits for */

    struct paramd_manage_options options;
    struct deadline deadline;
    double next_request, refused_since;
    uint64_t last_done_bytes;
    bool has_warned;
};

enum paramd_code admin_run(struct admin_task *task, const struct paramd_manage_options *options,
                           struct paramd_error *out);

#define admin_fail(task, ...) (error_set(&(task)->error, __VA_ARGS__), VERDICT_FAILED)

/* For what is in `error`: it fails once there have been only refusals for `patience` seconds. */
enum verdict admin_refuse(struct admin_task *task, double patience);

/* With a NULL call if memory has run out. */
struct call *admin_begin_call(const struct admin_task *task);

/* False, with `error` set, for a call that is NULL or was interrupted. */
bool admin_run_call(struct admin_task *task, struct call *call);

/* Sends the request to a node, or for NULL to all that answer, unless it did so a moment ago. */
enum verdict admin_ask(struct admin_task *task, const char *address,
                       const Paramd__ManageRequest *request, double patience);

/* The same, to a node that can use etcd if any can. */
enum verdict admin_ask_any(struct admin_task *task, const Paramd__ManageRequest *request);

/* Puts the problem of a shard that serves in `error`, if it has one. */
void admin_blame_shard(struct admin_task *task, size_t index);

/* Only the first warning of a task is passed on, unless a step clears `has_warned`. */
__attribute__((format(printf, 2, 3))) void admin_warn(struct admin_task *task, const char *format,
                                                      ...);

/* Gives the progress of the standbys that are being filled. */
void admin_count_filling(struct admin_task *task);

#endif
