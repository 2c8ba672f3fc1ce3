#include "server/rpc/call.h"

#include <grpc/support/alloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/clock.h"
#include "proto/secrets.h"
#include "server/rpc/standard/reflection.h"

struct call {
    struct completion completion;
    struct listener *listener;
    grpc_call *grpc;
    grpc_call_details details;
    grpc_metadata_array metadata;
    struct caller caller;
    atomic_uint *counted_in[2];  /* the counts of open calls that it is one of */
    enum operation_id operation; /* of its latest request */
    double arrived;
    struct session *session; /* of a stream */
    grpc_byte_buffer *received;
    grpc_byte_buffer *sending;
    grpc_slice status_text;
    grpc_metadata trailer;
    int cancelled;

    struct waiter waiter;
    atomic_int holds; /* on a parked request: its waiter's, and that of the thread that parked it */
    bool was_parked;
    struct berth berth;
};

static void forget_reply(struct call *call)
{
    grpc_byte_buffer_destroy(call->sending);
    call->sending = NULL;
    room_return(call->listener->service->room, &call->berth);
}

static void on_closed(struct completion *completion, bool ok)
{
    (void)ok;
    struct call *call = (struct call *)completion;
    struct listener *listener = call->listener;
    if (call->session)
        store_goodbye(listener->service->store, call->session, true);
    grpc_byte_buffer_destroy(call->received);
    forget_reply(call);
    for (size_t i = 0; i < 2 && call->counted_in[i]; i++)
        --*call->counted_in[i];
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
    for (size_t i = 0; i < count; i++)
        batch[used++] = ops[i];
    call->completion.done = done;
    transport_start(call->grpc, batch, used, &call->completion);
}

/* `error` is NULL for success. */
static void finish(struct call *call, bool first, struct error *error)
{
    call->status_text = grpc_slice_from_copied_string(error ? error_as_text(error) : "");
    call->trailer = (grpc_metadata){grpc_slice_from_static_string(REFUSED_KEY),
                                    grpc_slice_from_static_string("1")};
    grpc_op ops[] = {
        {GRPC_OP_SEND_STATUS_FROM_SERVER,
         .data.send_status_from_server = {error != NULL, &call->trailer,
                                          .status = error ? (grpc_status_code)error->code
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
    release_hold(CONTAINER_OF(waiter, struct call, waiter));
}

static void on_granted(struct berth *berth)
{
    release_hold(CONTAINER_OF(berth, struct call, berth));
}

/* Before each request, so that a token that is withdrawn stops an open stream too. */
static bool identify(struct call *call, struct error *error)
{
    if (access_identify(call->listener->service->access, &call->caller, error))
        return true;
    char *peer = grpc_call_get_peer(call->grpc);
    log_warning("refused %s: %s", peer, error->message);
    gpr_free(peer);
    return false;
}

static struct exchange begin_exchange(struct call *call, struct session **pinned)
{
    struct waiter *waiter = call->was_parked ? NULL : &call->waiter;
    if (waiter)
        call->arrived = clock_now();
    call->holds = 2;
    call->was_parked = false;
    return (struct exchange){call->listener->service, .pinned = pinned, .role = call->caller.role,
                             .berth = &call->berth, .waiter = waiter};
}

static void park(struct call *call, struct exchange *exchange)
{
    arena_free(&exchange->arena);
    call->was_parked = true;
    release_hold(call);
}

static size_t length_of(grpc_byte_buffer *buffer)
{
    return buffer ? grpc_byte_buffer_length(buffer) : 0;
}

/* `error` is NULL for success. */
static void record(const struct call *call, const struct error *error)
{
    const struct service *service = call->listener->service;
    struct answered_request answered = {call->operation, error ? error->code : ERROR_NONE,
                                        length_of(call->received), length_of(call->sending),
                                        clock_now() - call->arrived};
    metrics_count(service->metrics, &answered);
    service->traffic->requests++;
    service->traffic->bytes_received += answered.request_bytes;
    service->traffic->bytes_sent += answered.reply_bytes;
    if (!error)
        return;
    service->traffic->errors++;
    const char *name = operations[call->operation].method + strlen(METHOD_PREFIX);
    if (error->code == ERROR_EXHAUSTED || error->code == ERROR_FORBIDDEN)
        log_warning("refused %s: %s", name, error->message);
    else
        log_debug("refused %s: %s", name, error->message);
}

static void forget_request(struct call *call)
{
    grpc_byte_buffer_destroy(call->received);
    call->received = NULL;
}

static void end_exchange(struct call *call, struct exchange *exchange, bool handled)
{
    if (call->operation < OPERATION_COUNT)
        record(call, handled ? NULL : &exchange->error);
    arena_free(&exchange->arena);
    forget_request(call);
}

static bool check_received(struct call *call, bool ok, struct error *error)
{
    return (ok && call->received) || fail(error, ERROR_INVALID, "the call has no request");
}

static void on_unary_request(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    struct error error;
    if (!check_received(call, ok, &error) || !identify(call, &error)) {
        finish(call, true, &error);
        return;
    }
    struct exchange exchange = begin_exchange(call, NULL);
    exchange.request = frame_decode(call->received, operations[call->operation].request,
                                    &exchange.arena, &exchange.input, &exchange.error);
    bool handled = exchange.request && service_handle(&exchange, call->operation);
    if (exchange.parked) {
        park(call, &exchange);
        return;
    }
    if (handled)
        call->sending = frame_encode(exchange.reply, exchange.output, exchange.output_bytes);
    end_exchange(call, &exchange, handled);
    finish(call, true, handled ? NULL : &exchange.error);
}

/* The members of a oneof share one pointer, so `hello` reaches whichever is set. */
static bool handle_enclosed(struct call *call, struct exchange *exchange,
                            const Paramd__StreamRequest *request, Paramd__StreamReply *reply)
{
    for (enum operation_id id = 0; !request->base.n_unknown_fields && id < OPERATION_COUNT; id++) {
        if (operations[id].stream_field != request->request_case)
            continue;
        call->operation = id;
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

/* Otherwise it ends the call. */
static bool stream_goes_on(struct call *call, bool ok)
{
    struct error error;
    bool has_ended = !ok || !call->received;
    if (!call->was_parked) /* or it would lose the berth that it has waited for */
        forget_reply(call);
    if (!has_ended && identify(call, &error))
        return true;
    finish(call, false, has_ended ? NULL : &error);
    return false;
}

static void on_stream_request(struct completion *completion, bool ok);

static void on_reply_sent(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    forget_reply(call);
    if (ok)
        receive(call, false, on_stream_request);
    else
        finish(call, false, NULL);
}

static void on_stream_request(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    if (!stream_goes_on(call, ok))
        return;
    call->operation = OPERATION_COUNT;
    struct exchange exchange = begin_exchange(call, &call->session);
    const Paramd__StreamRequest *request =
        frame_decode(call->received, &paramd__stream_request__descriptor, &exchange.arena,
                     &exchange.input, &exchange.error);
    if (!request) { /* it has no id to answer to */
        end_exchange(call, &exchange, false);
        finish(call, false, &exchange.error);
        return;
    }
    Paramd__StreamReply reply = PARAMD__STREAM_REPLY__INIT;
    reply.id = request->id;
    reply.window_bytes = room_window(exchange.service->room);
    bool handled = handle_enclosed(call, &exchange, request, &reply);
    if (!handled) {
        reply.code = exchange.error.code;
        reply.passing = exchange.passing;
        reply.error = error_as_text(&exchange.error);
    }
    if (exchange.parked) {
        park(call, &exchange);
        return;
    }
    call->sending = frame_encode(&reply.base, exchange.output, exchange.output_bytes);
    end_exchange(call, &exchange, handled);
    if (call->berth.bytes) /* an idle stream must not keep it */
        start(call, false, NULL, 0, on_reply_sent);
    else
        receive(call, false, on_stream_request);
}

static void on_reflection_request(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    if (!stream_goes_on(call, ok))
        return;
    struct error error;
    call->sending = reflection_answer(call->received, &error);
    forget_request(call);
    if (call->sending)
        receive(call, false, on_reflection_request);
    else
        finish(call, false, &error);
}

static void on_health_check(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    struct error error;
    if (check_received(call, ok, &error))
        call->sending = health_check(&call->listener->health, call->received, &error);
    finish(call, true, call->sending ? NULL : &error);
}

static void on_health_watch(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    struct error error;
    completion->done = on_closed;
    if (!check_received(call, ok, &error) ||
        !health_watch(&call->listener->health, call->grpc, call->received, completion, &error))
        finish(call, true, &error);
}

struct method {
    const char *name;
    void (*on_request)(struct completion *completion, bool ok);
    bool is_stream;
    bool is_health; /* a probe has no token */
};

static const struct method *find_method(struct call *call)
{
    static const struct method unary = {NULL, on_unary_request};
    static const struct method others[] = {
        {STREAM_METHOD, on_stream_request, true},
        {REFLECTION_METHOD, on_reflection_request, true},
        {OLD_REFLECTION_METHOD, on_reflection_request, true},
        {HEALTH_CHECK_METHOD, on_health_check, .is_health = true},
        {HEALTH_WATCH_METHOD, on_health_watch, .is_health = true},
    };
    for (call->operation = 0; call->operation < OPERATION_COUNT; call->operation++)
        if (grpc_slice_str_cmp(call->details.method, operations[call->operation].method) == 0)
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
        call->caller = caller_from_header((const char *)GRPC_SLICE_START_PTR(*header),
                                          GRPC_SLICE_LENGTH(*header));
    if (!identify(call, error) ||
        !count_within(call, &listener->service->traffic->calls, LIMIT_SHARD_CALLS, "calls", error))
        return false;
    if (method->is_stream)
        ++*(call->counted_in[1] = &listener->service->room->streams);
    return true;
}

static void on_accepted(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    listener_accept(call->listener);
    if (!ok) {
        on_closed(completion, false);
        return;
    }
    struct error error;
    const struct method *method = find_method(call);
    if (method ? admit(call, method, &error)
               : fail(&error, ERROR_UNSUPPORTED, "paramd has no such method"))
        receive(call, method->is_stream, method->on_request);
    else
        finish(call, true, &error);
}

void listener_accept(struct listener *listener)
{
    /* Giving up would leave the shard deaf for good, and other calls are freeing memory. */
    struct call *call;
    while (!(call = calloc(1, sizeof *call)))
        usleep(10000);
    call->completion.done = on_accepted;
    call->listener = listener;
    call->waiter.wake = on_woken;
    call->berth.granted = on_granted;
    grpc_call_details_init(&call->details);
    grpc_metadata_array_init(&call->metadata);

    pthread_mutex_lock(&listener->mutex);
    if (listener->stopping) {
        free(call);
    } else {
        listener->calls++;
        grpc_server_request_call(listener->server, &call->grpc, &call->details, &call->metadata,
                                 listener->queue, listener->queue,
                                 transport_tag(&call->completion));
    }
    pthread_mutex_unlock(&listener->mutex);
}
