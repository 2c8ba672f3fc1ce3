#include "server/rpc/call.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct call {
    struct completion completion;
    struct listener *listener;
    grpc_call *grpc;
    grpc_call_details details;
    grpc_metadata_array metadata;
    enum operation_id operation; /* of a unary call */
    struct session *session;     /* of a stream */
    grpc_byte_buffer *received;
    grpc_byte_buffer *sending;
    grpc_slice status_text;
    int cancelled;

    struct waiter waiter;
    atomic_int holds; /* on a parked request: its waiter's, and that of the thread that parked it */
    bool was_parked;
};

static void on_closed(struct completion *completion, bool ok)
{
    (void)ok;
    struct call *call = (struct call *)completion;
    struct listener *listener = call->listener;
    if (call->session)
        store_goodbye(listener->service->store, call->session, true);
    grpc_byte_buffer_destroy(call->received);
    grpc_byte_buffer_destroy(call->sending);
    grpc_slice_unref(call->status_text);
    grpc_call_details_destroy(&call->details);
    grpc_metadata_array_destroy(&call->metadata);
    if (call->grpc)
        grpc_call_unref(call->grpc);
    free(call);

    pthread_mutex_lock(&listener->mutex);
    if (--listener->calls == 0)
        pthread_cond_broadcast(&listener->changed);
    pthread_mutex_unlock(&listener->mutex);
}

/* Starts `ops`, after the call's metadata if that has not gone yet and a reply if there is one. */
static void start(struct call *call, bool first, const grpc_op *ops, size_t count,
                  void (*done)(struct completion *, bool))
{
    grpc_op batch[4];
    size_t used = 0;
    if (first)
        batch[used++] = (grpc_op){GRPC_OP_SEND_INITIAL_METADATA};
    if (call->sending)
        batch[used++] = (grpc_op){GRPC_OP_SEND_MESSAGE, .data.send_message = {call->sending}};
    memcpy(batch + used, ops, count * sizeof *ops);
    call->completion.done = done;
    transport_start(call->grpc, batch, used + count, &call->completion);
}

/* `error` is NULL for success. */
static void finish(struct call *call, bool first, struct error *error)
{
    call->status_text = grpc_slice_from_copied_string(error ? error_as_text(error) : "");
    grpc_op ops[] = {
        {GRPC_OP_SEND_STATUS_FROM_SERVER,
         .data.send_status_from_server = {.status = error ? (grpc_status_code)error->code
                                                          : GRPC_STATUS_OK,
                                          .status_details = &call->status_text}},
        {GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server = {&call->cancelled}},
    };
    start(call, first, ops, 2, on_closed);
}

static void receive(struct call *call, bool first, void (*done)(struct completion *, bool))
{
    grpc_op op = {GRPC_OP_RECV_MESSAGE, .data.recv_message = {&call->received}};
    start(call, first, &op, 1, done);
}

/* An empty batch completes at once, and so brings the request to a polling thread again. */
static void release_hold(struct call *call)
{
    if (--call->holds == 0)
        transport_start(call->grpc, NULL, 0, &call->completion);
}

static void on_woken(struct waiter *waiter)
{
    release_hold((struct call *)((char *)waiter - offsetof(struct call, waiter)));
}

static struct exchange begin_exchange(struct call *call, struct session **pinned)
{
    struct waiter *waiter = call->was_parked ? NULL : &call->waiter;
    call->waiter.wake = on_woken;
    call->holds = 2;
    call->was_parked = false;
    return (struct exchange){call->listener->service, .pinned = pinned, .waiter = waiter};
}

static void park(struct call *call, struct exchange *exchange)
{
    arena_free(&exchange->arena);
    call->was_parked = true;
    release_hold(call);
}

static void end_exchange(struct call *call, struct exchange *exchange)
{
    arena_free(&exchange->arena);
    grpc_byte_buffer_destroy(call->received);
    call->received = NULL;
}

static void on_unary_request(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    struct exchange exchange = begin_exchange(call, NULL);
    if (ok && call->received)
        exchange.request = frame_decode(call->received, operations[call->operation].request,
                                        &exchange.arena, &exchange.input, &exchange.error);
    else
        error_set(&exchange.error, ERROR_INVALID, "the call has no request");
    bool handled = exchange.request && service_handle(&exchange, call->operation);
    if (exchange.parked) {
        park(call, &exchange);
        return;
    }
    if (handled)
        call->sending = frame_encode(exchange.reply, exchange.output, exchange.output_bytes);
    end_exchange(call, &exchange);
    finish(call, true, handled ? NULL : &exchange.error);
}

/* The members of a oneof share one pointer, so `hello` reaches whichever is set. */
static bool handle_enclosed(struct exchange *exchange, const Paramd__StreamRequest *request,
                            Paramd__StreamReply *reply)
{
    for (enum operation_id id = 0; !request->base.n_unknown_fields && id < OPERATION_COUNT; id++) {
        if (operations[id].stream_field != request->request_case)
            continue;
        exchange->request = request->hello;
        if (!service_handle(exchange, id))
            return false;
        reply->reply_case = (Paramd__StreamReply__ReplyCase)operations[id].stream_field;
        reply->hello = exchange->reply;
        return true;
    }
    return fail(&exchange->error, ERROR_UNSUPPORTED,
                "the message holds no request, or a field that this version of paramd lacks");
}

static void on_stream_request(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    grpc_byte_buffer_destroy(call->sending);
    call->sending = NULL;
    if (!ok || !call->received) {
        finish(call, false, NULL);
        return;
    }
    struct exchange exchange = begin_exchange(call, &call->session);
    const Paramd__StreamRequest *request =
        frame_decode(call->received, &paramd__stream_request__descriptor, &exchange.arena,
                     &exchange.input, &exchange.error);
    if (!request) { /* it has no id to answer to */
        end_exchange(call, &exchange);
        finish(call, false, &exchange.error);
        return;
    }
    Paramd__StreamReply reply = PARAMD__STREAM_REPLY__INIT;
    reply.id = request->id;
    if (!handle_enclosed(&exchange, request, &reply)) {
        reply.code = exchange.error.code;
        reply.passing = exchange.passing;
        reply.error = error_as_text(&exchange.error);
    }
    if (exchange.parked) {
        park(call, &exchange);
        return;
    }
    call->sending = frame_encode(&reply.base, exchange.output, exchange.output_bytes);
    end_exchange(call, &exchange);
    receive(call, false, on_stream_request);
}

static void dispatch(struct call *call, size_t open_calls)
{
    struct error error;
    if (open_calls > LIMIT_SHARD_CALLS) {
        error_set(&error, ERROR_EXHAUSTED, "a shard has at most %d calls open", LIMIT_SHARD_CALLS);
        finish(call, true, &error);
        return;
    }
    if (grpc_slice_str_cmp(call->details.method, STREAM_METHOD) == 0) {
        receive(call, true, on_stream_request);
        return;
    }
    for (call->operation = 0; call->operation < OPERATION_COUNT; call->operation++) {
        if (grpc_slice_str_cmp(call->details.method, operations[call->operation].method) == 0) {
            receive(call, false, on_unary_request);
            return;
        }
    }
    error_set(&error, ERROR_UNSUPPORTED, "paramd has no such method");
    finish(call, true, &error);
}

static void on_accepted(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    struct listener *listener = call->listener;
    pthread_mutex_lock(&listener->mutex);
    size_t open_calls = listener->calls - --listener->waiting;
    pthread_mutex_unlock(&listener->mutex);

    listener_accept(listener);
    if (ok)
        dispatch(call, open_calls);
    else
        on_closed(completion, false);
}

void listener_accept(struct listener *listener)
{
    /* Giving up would leave the shard deaf for good, and other calls are freeing memory. */
    struct call *call;
    while (!(call = calloc(1, sizeof *call)))
        usleep(10000);
    call->completion.done = on_accepted;
    call->listener = listener;
    grpc_call_details_init(&call->details);
    grpc_metadata_array_init(&call->metadata);

    pthread_mutex_lock(&listener->mutex);
    if (listener->stopping) {
        free(call);
    } else {
        listener->calls++;
        listener->waiting++;
        grpc_server_request_call(listener->server, &call->grpc, &call->details, &call->metadata,
                                 listener->queue, listener->queue,
                                 transport_tag(&call->completion));
    }
    pthread_mutex_unlock(&listener->mutex);
}
