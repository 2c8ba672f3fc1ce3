#include "client/lib/api/shard_calls.h"

#include <string.h>

#include "client/lib/api/boundary.h"

static struct message *call_add_copy(struct call *call, uint32_t shard, enum operation_id operation,
                                     const void *request)
{
    struct message *message = call_add(call, shard, operation);
    if (message)
        memcpy(message->request, request, operations[operation].request->sizeof_message);
    return message;
}

struct call *call_prepare(const struct cluster_map *map, struct deadline deadline,
                          enum operation_id operation, const void *request, uint32_t first,
                          uint32_t end, const bool *chosen)
{
    struct call *call = call_new(map, deadline);
    for (uint32_t shard = first; call && shard < end && shard < map->shard_count; shard++) {
        if ((!chosen || chosen[shard]) && !call_add_copy(call, shard, operation, request)) {
            call_free(call);
            return NULL;
        }
    }
    if (call)
        call->ignores_losses = operation == OPERATION_STATUS || operation == OPERATION_GROUP ||
                               operation == OPERATION_CHECKPOINTS ||
                               operation == OPERATION_DIAGNOSE || operation == OPERATION_NODES ||
                               operation == OPERATION_MANAGE;
    return call;
}

struct call *call_chosen(struct engine *engine, struct deadline deadline,
                         enum operation_id operation, const void *request, uint32_t first,
                         uint32_t end, const bool *chosen)
{
    struct call *call = NULL;
    do {
        call_free(call);
        if ((call = call_prepare(engine_map(engine), deadline, operation, request, first, end,
                                 chosen)))
            engine_run(engine, call);
    } while (call_wants_repeating(call));
    return call;
}

struct call *call_shards(struct engine *engine, struct deadline deadline,
                         enum operation_id operation, const void *request, uint32_t first,
                         uint32_t end)
{
    return call_chosen(engine, deadline, operation, request, first, end, NULL);
}

struct call *call_for_nodes(struct engine *engine, struct deadline deadline)
{
    struct call *call = call_new(engine_map(engine), deadline);
    if (call)
        call->tries_once = call->ignores_losses = true;
    return call;
}

struct message *call_add_node(struct engine *engine, struct call *call, const char *address,
                              enum operation_id operation, const void *request)
{
    uint32_t node;
    return call && engine_find_node(engine, address, &node, &(struct error){0})
               ? call_add_copy(call, node, operation, request)
               : NULL;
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

enum paramd_code call_result(struct engine *engine, struct call *call, struct paramd_error *out)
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
        engine_loss_reported(engine, call);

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
        out->shard = worst->shard >= FIRST_NODE ? -1 : (int)worst->shard;
    }
    return (enum paramd_code)error.code;
}

enum paramd_code call_finish(struct engine *engine, struct call *call, struct paramd_error *out)
{
    enum paramd_code code = call_result(engine, call, out);
    call_free(call);
    return code;
}
