#include "server/rpc/listener.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/secrets.h"
#include "server/rpc/peer_calls.h"
#include "server/rpc/requests.h"
#include "server/rpc/standard/reflection.h"

static void on_reflection_request(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    if (!call_stream_goes_on(call, ok))
        return;
    struct error error;
    call->sending = reflection_answer(call->received, &error);
    call_forget_request(call);
    if (call->sending)
        call_receive(call, false, on_reflection_request);
    else
        call_finish_with(call, false, &error);
}

static void on_health_check(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    struct error error;
    if (call_check_received(call, ok, &error))
        call->sending = health_check(&call->listener->health, call->received, &error);
    call_finish_with(call, true, call->sending ? NULL : &error);
}

static void on_health_watch(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    struct error error;
    completion->done = call_on_closed;
    if (!call_check_received(call, ok, &error) ||
        !health_watch(&call->listener->health, call->grpc, call->received, completion, &error))
        call_finish_with(call, true, &error);
}

struct method {
    const char *name;
    call_step *on_request;
    bool is_stream;
    bool is_health; /* a probe has no token */
};

static const struct method *find_method(struct call *call)
{
    static const struct method unary = {NULL, on_unary_request};
    static const struct method others[] = {
        {STREAM_METHOD, on_stream_request, true},
        {PEER_LOG_METHOD, on_log_request, true},
        {PEER_BEAT_METHOD, on_beat_request, true},
        {REFLECTION_METHOD, on_reflection_request, true},
        {OLD_REFLECTION_METHOD, on_reflection_request, true},
        {HEALTH_CHECK_METHOD, on_health_check, .is_health = true},
        {HEALTH_WATCH_METHOD, on_health_watch, .is_health = true},
    };
    enum operation_id *operation = &call->requester.operation;
    for (*operation = 0; *operation < OPERATION_COUNT; ++*operation)
        if (grpc_slice_str_cmp(call->details.method, operations[*operation].method) == 0)
            return &unary;
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        if (grpc_slice_str_cmp(call->details.method, others[i].name) == 0)
            return &others[i];
    return NULL;
}

static bool count_within(struct call *call, atomic_uint *count, unsigned limit, const char *what,
                         struct error *error)
{
    call->counted_in[0] = count;
    return ++*count <= limit ||
           fail(error, ERROR_EXHAUSTED, "a shard has at most %u %s open", limit, what);
}

/* Before any message is read. Those without a token cannot use up the calls of those with one. */
static bool admit(struct call *call, const struct method *method, struct error *error)
{
    struct listener *listener = call->listener;
    if (method->is_health)
        return count_within(call, &listener->health_calls, LIMIT_HEALTH_CALLS, "health checks",
                            error);
    const grpc_slice *header = metadata_find(&call->metadata, AUTHORIZATION_KEY);
    if (header)
        call->requester.caller = caller_from_header((const char *)GRPC_SLICE_START_PTR(*header),
                                                    GRPC_SLICE_LENGTH(*header));
    if (!requester_identify(&call->requester, error) ||
        !count_within(call, &listener->service->traffic->calls, LIMIT_SHARD_CALLS, "calls", error))
        return false;
    if (method->is_stream)
        ++*(call->counted_in[1] = &listener->service->request_memory->streams);
    return true;
}

static void on_accepted(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    listener_accept(call->listener);
    if (!ok) {
        call_on_closed(completion, false);
        return;
    }
    call->requester.grpc = call->grpc;
    call->outbox = (struct outbox){PTHREAD_MUTEX_INITIALIZER, call->grpc,
                                   call->listener->service->request_memory};
    struct error error;
    const struct method *method = find_method(call);
    if (method ? admit(call, method, &error)
               : fail(&error, ERROR_UNSUPPORTED, "paramd has no such method"))
        call_receive(call, method->is_stream, method->on_request);
    else
        call_finish_with(call, true, &error);
}

void listener_accept(struct listener *listener)
{
    /* Giving up would leave the shard deaf for good, and other calls are freeing memory. */
    struct call *call;
    while (!(call = calloc(1, sizeof *call)))
        usleep(10000);
    call->completion.done = on_accepted;
    call->listener = listener;
    call->requester.service = listener->service;
    call->requester.resume = call_resume;
    grpc_call_details_init(&call->details);
    grpc_metadata_array_init(&call->metadata);

    pthread_mutex_lock(&listener->mutex);
    if (listener->stopping) {
        free(call);
    } else {
        listener->calls++;
        grpc_server_request_call(listener->server, &call->grpc, &call->details, &call->metadata,
                                 listener->queue, listener->queue, rpc_tag(&call->completion));
    }
    pthread_mutex_unlock(&listener->mutex);
}
