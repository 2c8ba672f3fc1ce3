#include "client/lib/api/admin_task.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/nodes.h"
#include "client/lib/api/shard_calls.h"
#include "common/clock.h"

enum { DEFAULT_SECONDS = 3600, REQUEST_SECONDS = 10 };
static const double FIRST_PAUSE_SECONDS = 0.005, LONGEST_PAUSE_SECONDS = 0.1;
static const double REPEAT_SECONDS = 1, RETRY_SECONDS = 0.25;

enum verdict admin_refuse(struct admin_task *task, double patience)
{
    enum error_code code = task->error.code;
    if (task->refused_since == 0)
        task->refused_since = clock_now();
    bool may_pass = code == ERROR_UNAVAILABLE || code == ERROR_TIMEOUT || code == ERROR_CONFLICT;
    return may_pass && clock_now() < task->refused_since + patience ? VERDICT_WAIT : VERDICT_FAILED;
}

struct call *admin_begin_call(const struct admin_task *task)
{
    return call_for_nodes(&task->client->engine, deadline_within(task->deadline, REQUEST_SECONDS));
}

bool admin_run_call(struct admin_task *task, struct call *call)
{
    if (!call)
        return fail_no_memory(&task->error);
    engine_run(&task->client->engine, call);
    return !call->interrupted || fail(&task->error, ERROR_CANCELLED, "the call was cancelled");
}

static struct call *prepare(const struct admin_task *task, const char *address,
                            const Paramd__ManageRequest *request)
{
    struct engine *engine = &task->client->engine;
    struct call *call = admin_begin_call(task);
    bool ok = !address || call_add_node(engine, call, address, OPERATION_MANAGE, request);
    for (size_t i = 0; !address && ok && i < task->nodes->count; i++) {
        const struct paramd_node *node = task->nodes->nodes[i];
        ok = node->role == PARAMD_ROLE_DOWN ||
             call_add_node(engine, call, node->address, OPERATION_MANAGE, request);
    }
    if (!ok)
        call_free(call);
    return ok ? call : NULL;
}

enum verdict admin_ask(struct admin_task *task, const char *address,
                       const Paramd__ManageRequest *request, double patience)
{
    if (clock_now() < task->next_request)
        return VERDICT_WAIT;
    struct call *call = prepare(task, address, request);
    bool has_run = admin_run_call(task, call), is_refused = false;
    for (const struct message *message = call ? call->messages : NULL; message;
         message = message->next) {
        task->may_apply |= !message->code || message->in_doubt;
        is_refused |= message->code != ERROR_NONE;
        if (has_run && message->code)
            error_set(&task->error, message->code, "%s", message->problem);
    }
    call_free(call);
    if (!has_run)
        return VERDICT_FAILED;
    task->next_request = clock_now() + (is_refused ? RETRY_SECONDS : REPEAT_SECONDS);
    /* A repeat may be refused only because the work has been done since the last look. */
    if (is_refused)
        return admin_refuse(task, task->may_apply ? fmax(patience, REPEAT_SECONDS) : patience);
    task->was_accepted = true;
    task->refused_since = 0;
    task->error = (struct error){0};
    return VERDICT_WAIT;
}

enum verdict admin_ask_any(struct admin_task *task, const Paramd__ManageRequest *request)
{
    const struct paramd_node_listing *listing = task->nodes;
    const struct paramd_node *best = NULL;
    for (size_t i = 0; i < listing->count; i++)
        if (listing->nodes[i]->role != PARAMD_ROLE_DOWN && (!best || best->etcd_problem[0]))
            best = listing->nodes[i];
    return best ? admin_ask(task, best->address, request, ADMIN_PATIENCE_SECONDS) : VERDICT_WAIT;
}

void admin_blame_shard(struct admin_task *task, size_t index)
{
    const struct paramd_managed_shard *shard = task->nodes->shards[index];
    if (shard->problem[0])
        error_set(&task->error, ERROR_UNAVAILABLE, "shard %zu: %s. %.*s", index, shard->problem,
                  (int)strlen(shard->remedy) - 1, shard->remedy);
}

void admin_warn(struct admin_task *task, const char *format, ...)
{
    if (task->has_warned || !task->options.warn)
        return;
    char text[ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    task->has_warned = true;
    task->options.warn(task->options.progress_context, text);
}

void admin_count_filling(struct admin_task *task)
{
    for (size_t i = 0; i < task->nodes->count; i++) {
        task->done_bytes += task->nodes->nodes[i]->filled_bytes;
        task->total_bytes += task->nodes->nodes[i]->total_bytes;
    }
}

static enum verdict look_and_step(struct admin_task *task)
{
    task->lacks_nodes = false;
    task->done_bytes = task->total_bytes = 0;
    task->move = NULL;
    if (task->keeps_nodes)
        return task->step(task);
    struct paramd_error problem;
    struct deadline deadline =
        deadline_within(task->deadline, fmax(task->client->timeout, ADMIN_PATIENCE_SECONDS));
    paramd_free(task->nodes);
    if (!(task->nodes = result_new(sizeof *task->nodes)))
        return admin_fail(task, ERROR_EXHAUSTED, "out of memory");
    if (nodes_list(task->client, deadline, result_arena(task->nodes), task->nodes, &problem))
        return admin_fail(task, (enum error_code)problem.code, "%s", problem.message);
    return task->step(task);
}

static void show_progress(const struct admin_task *task)
{
    const char *phase = task->lacks_nodes                         ? "waiting for nodes"
                        : task->move                              ? task->move->phase
                        : task->total_bytes && !task->keeps_nodes ? "filling"
                                                                  : task->phase;
    if (task->move && task->options.moving)
        task->options.moving(task->options.progress_context, task->move);
    else if (task->options.progress)
        task->options.progress(task->options.progress_context, phase,
                               task->done_bytes < task->total_bytes ? task->done_bytes
                                                                    : task->total_bytes,
                               task->total_bytes);
}

static enum verdict check_may_go_on(struct admin_task *task, double pause)
{
    struct error *error = &task->error;
    if (engine_interrupted(&task->client->engine))
        return admin_fail(task, ERROR_CANCELLED, "the call was cancelled");
    bool has_timeout = task->options.timeout > 0;
    if (!has_timeout && task->done_bytes != task->last_done_bytes)
        task->deadline = deadline_after(DEFAULT_SECONDS);
    task->last_done_bytes = task->done_bytes;
    if (clock_now() + pause < task->deadline.at)
        return VERDICT_WAIT;
    if (!error->code)
        error_set(error, ERROR_TIMEOUT, "it is still %s",
                  task->move ? task->move->phase : task->phase);
    error->code = ERROR_TIMEOUT;
    error_prefix(error, "%s after %g s", has_timeout ? "not done" : "no further",
                 task->deadline.timeout);
    return VERDICT_FAILED;
}

static enum verdict run(struct admin_task *task)
{
    double pause = FIRST_PAUSE_SECONDS;
    for (task->is_first_step = true;; task->is_first_step = false) {
        enum verdict verdict = look_and_step(task);
        if (verdict != VERDICT_WAIT)
            return verdict;
        show_progress(task);
        if (check_may_go_on(task, pause) == VERDICT_FAILED)
            return VERDICT_FAILED;
        usleep((useconds_t)(pause * 1e6));
        pause = fmin(2 * pause, LONGEST_PAUSE_SECONDS);
    }
}

enum paramd_code admin_run(struct admin_task *task, const struct paramd_manage_options *options,
                           struct paramd_error *out)
{
    double timeout = DEFAULT_SECONDS;
    if (options)
        task->options = *options;
    if (!check_reserved(&task->options, &task->error) ||
        !seconds_read(task->options.timeout, "timeout", &timeout, &task->error))
        return report(&task->error, out);
    task->deadline = deadline_after(timeout);
    enum verdict verdict = run(task);
    paramd_free(task->nodes);
    if (verdict == VERDICT_DONE)
        return PARAMD_OK;
    enum error_code code = task->error.code;
    bool has_left = code == ERROR_TIMEOUT || code == ERROR_CANCELLED;
    if (has_left && task->sequel)
        error_append(&task->error, "; %s", task->sequel);
    else if (has_left && task->may_apply)
        error_append(&task->error, "; the cluster %s on with the change",
                     task->was_accepted ? "goes" : "may go");
    report(&task->error, out);
    if (out && task->may_apply)
        out->outcome = PARAMD_MAYBE_APPLIED;
    return (enum paramd_code)code;
}
