#include "client/lib/transport/call.h"

#include <stdlib.h>
#include <string.h>

#include "client/lib/transport/engine.h"
#include "common/clock.h"

struct deadline deadline_after(double timeout)
{
    return (struct deadline){clock_now() + timeout, timeout};
}

struct deadline deadline_within(struct deadline whole, double timeout)
{
    struct deadline own = deadline_after(timeout);
    return own.at < whole.at ? own : whole;
}

struct call *call_new(paramd_client *client, struct deadline deadline)
{
    struct call *call = calloc(1, sizeof *call);
    if (!call)
        return NULL;
    call->client = client;
    call->deadline = deadline;
    call->last = &call->messages;
    return call;
}

void call_free(struct call *call)
{
    if (!call)
        return;
    for (struct message *message = call->messages; message; message = message->next)
        arena_free(&message->reply_arena);
    arena_free(&call->arena);
    free(call);
}

struct message *call_add(struct call *call, uint32_t shard, enum operation_id operation)
{
    struct message *message = arena_array(&call->arena, 1, sizeof *message);
    void *request = message_new(&call->arena, operations[operation].request);
    if (!message || !request)
        return NULL;
    *message = (struct message){call, NULL, shard, operation, request, PARAMD__HEADER__INIT};
    *call->last = message;
    call->last = &message->next;
    return message;
}

static struct message *call_add_copy(struct call *call, uint32_t shard, enum operation_id operation,
                                     const void *request)
{
    struct message *message = call_add(call, shard, operation);
    if (message)
        memcpy(message->request, request, operations[operation].request->sizeof_message);
    return message;
}

struct call *call_prepare(paramd_client *client, struct deadline deadline,
                          enum operation_id operation, const void *request, uint32_t first,
                          uint32_t end, const bool *chosen)
{
    struct call *call = call_new(client, deadline);
    for (uint32_t shard = first; call && shard != end; shard++) {
        if ((!chosen || chosen[shard]) && !call_add_copy(call, shard, operation, request)) {
            call_free(call);
            return NULL;
        }
    }
    if (call)
        call->ignores_losses = operation == OPERATION_STATUS || operation == OPERATION_GROUP ||
                               operation == OPERATION_CHECKPOINTS;
    return call;
}

struct call *call_chosen(paramd_client *client, struct deadline deadline,
                         enum operation_id operation, const void *request, uint32_t first,
                         uint32_t end, const bool *chosen)
{
    struct call *call = call_prepare(client, deadline, operation, request, first, end, chosen);
    if (call)
        engine_run(call);
    return call;
}

void message_fail(struct message *message, const struct error *error)
{
    const char *problem = arena_string(&message->call->arena, error->message);
    message->code = error->code;
    message->problem = problem ? problem : "out of memory";
}

struct call *call_shards(paramd_client *client, struct deadline deadline,
                         enum operation_id operation, const void *request, uint32_t first,
                         uint32_t end)
{
    return call_chosen(client, deadline, operation, request, first, end, NULL);
}

void call_tolerate(struct call *call, enum error_code code)
{
    bool all = true;
    for (const struct message *message = call ? call->messages : NULL; message;
         message = message->next)
        all &= message->code == code;
    for (struct message *message = all ? NULL : call->messages; message; message = message->next)
        if (message->code == code)
            message->code = ERROR_NONE;
}

/* A restart must never go unreported, and an aborted chunk only follows the real cause. */
static int urgency(enum error_code code)
{
    return code == ERROR_STATE_LOST ? 3 : code == ERROR_ABORTED ? 1 : code ? 2 : 0;
}

static enum paramd_outcome outcome_of(const struct call *call, bool *changes)
{
    bool applied = call->began_before;
    bool refused = false;
    *changes = call->has_outcome || applied;
    if (call->has_outcome)
        return call->outcome;
    for (const struct message *message = call->messages; message; message = message->next) {
        if (!operations[message->operation].changes)
            continue;
        *changes = true;
        if (message->in_doubt)
            return PARAMD_MAYBE_APPLIED;
        applied |= !message->code;
        refused |= message->code != ERROR_NONE;
    }
    return !applied ? PARAMD_NOT_APPLIED : refused ? PARAMD_PARTLY_APPLIED : PARAMD_APPLIED;
}

enum paramd_code call_result(struct call *call, struct paramd_error *out)
{
    static const char *const outcomes[] = {
        [PARAMD_NOT_APPLIED] = "nothing was changed",
        [PARAMD_PARTLY_APPLIED] = "the change was applied in part",
        [PARAMD_MAYBE_APPLIED] = "the change may or may not have been applied",
        [PARAMD_APPLIED] = "the change itself was applied",
    };
    if (!call)
        return report_no_memory(out);
    const struct message *worst = call->messages;
    for (const struct message *message = worst; message; message = message->next)
        if (urgency(message->code) > urgency(worst->code))
            worst = message;
    if (!worst || (!worst->code && !call->interrupted))
        return PARAMD_OK;
    if (worst->code == ERROR_STATE_LOST)
        engine_loss_reported(call);

    struct error error;
    bool changes;
    enum paramd_outcome outcome = outcome_of(call, &changes);
    if (worst->code)
        error_set(&error, worst->code, "%s", worst->problem);
    else
        error_set(&error, ERROR_CANCELLED, "the call was cancelled");
    if (changes)
        error_append(&error, "; %s", outcomes[outcome]);
    report(&error, out);
    if (out) {
        out->outcome = outcome;
        out->shard = worst->shard == SEED_SHARD ? -1 : (int)worst->shard;
    }
    return (enum paramd_code)error.code;
}

enum paramd_code call_finish(struct call *call, struct paramd_error *out)
{
    enum paramd_code code = call_result(call, out);
    call_free(call);
    return code;
}
