#include "client/lib/transport/call.h"

#include <stdlib.h>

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

struct call *call_new(const struct cluster_map *map, struct deadline deadline)
{
    struct call *call = calloc(1, sizeof *call);
    if (!call)
        return NULL;
    call->map = map;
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

void message_fail(struct message *message, const struct error *error)
{
    const char *problem = arena_string(&message->call->arena, error->message);
    message->code = error->code;
    message->problem = problem ? problem : "out of memory";
}
