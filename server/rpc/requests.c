#include "server/rpc/requests.h"

#include <string.h>

#include "common/clock.h"
#include "server/base/log.h"
#include "server/rpc/audit.h"
#include "server/rpc/dispatch.h"

/* An empty batch completes at once, and so brings the request to a polling thread again. */
static void release_hold(struct call *call)
{
    if (--call->holds == 0)
        rpc_start_batch(call->grpc, NULL, 0, &call->completion);
}

static void on_woken(struct waiter *waiter)
{
    release_hold(CONTAINER_OF(waiter, struct call, waiter));
}

static void on_reserved(struct reservation *reservation)
{
    release_hold(CONTAINER_OF(reservation, struct call, reservation));
}

static struct exchange begin_exchange(struct call *call, struct session **pinned)
{
    struct waiter *waiter = call->was_parked ? NULL : &call->waiter;
    if (waiter)
        call->arrived = clock_now();
    call->waiter.wake = on_woken;
    call->reservation.wake = on_reserved;
    call->holds = 2;
    call->was_parked = false;
    return (struct exchange){call->listener->service,
                             .pinned = pinned,
                             .role = call->caller.role,
                             .scope = call->caller.scope.names[0] ? &call->caller.scope : NULL,
                             .message_bytes = grpc_byte_buffer_length(call->received),
                             .reservation = &call->reservation,
                             .waiter = waiter};
}

static bool handle(struct call *call, struct exchange *exchange)
{
    struct news news;
    audit_begin(&news);
    bool handled = service_handle(exchange, call->operation);
    audit_end(&news, call);
    return handled;
}

static void park(struct call *call, struct exchange *exchange)
{
    exchange_free(exchange);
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
    if (error->code == ERROR_EXHAUSTED || error->code == ERROR_FORBIDDEN)
        log_warning("refused a request: %s", error->message);
    else
        log_debug("refused %s: %s", operations[call->operation].method + strlen(METHOD_PREFIX),
                  error->message);
}

static void end_exchange(struct call *call, struct exchange *exchange, bool handled)
{
    if (call->operation < OPERATION_COUNT)
        record(call, handled ? NULL : &exchange->error);
    exchange_free(exchange);
    call_forget_request(call);
}

void on_unary_request(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    struct error error;
    if (!call_check_received(call, ok, &error) || !call_identify(call, &error)) {
        call_finish_with(call, true, &error);
        return;
    }
    struct exchange exchange = begin_exchange(call, NULL);
    exchange.request = frame_decode(call->received, operations[call->operation].request,
                                    &exchange.arena, &exchange.input, &exchange.error);
    bool handled = exchange.request && handle(call, &exchange);
    if (exchange.parked) {
        park(call, &exchange);
        return;
    }
    if (handled)
        call->sending = frame_encode(exchange.reply, exchange.output, exchange.output_bytes);
    end_exchange(call, &exchange, handled);
    call_finish_with(call, true, handled ? NULL : &exchange.error);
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
        if (!handle(call, exchange))
            return false;
        reply->reply_case = (Paramd__StreamReply__ReplyCase)operations[id].stream_field;
        reply->hello = exchange->reply;
        return true;
    }
    return fail(&exchange->error, ERROR_UNSUPPORTED,
                "the message holds no request, or a field that this version of paramd lacks");
}

static void on_reply_sent(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    call_forget_reply(call);
    if (ok)
        call_receive(call, false, on_stream_request);
    else
        call_finish_with(call, false, NULL);
}

void on_stream_request(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    if (!call_stream_goes_on(call, ok))
        return;
    call->operation = OPERATION_COUNT;
    struct exchange exchange = begin_exchange(call, &call->session);
    const Paramd__StreamRequest *request =
        frame_decode(call->received, &paramd__stream_request__descriptor, &exchange.arena,
                     &exchange.input, &exchange.error);
    if (!request) { /* it has no id to answer to */
        end_exchange(call, &exchange, false);
        call_finish_with(call, false, &exchange.error);
        return;
    }
    Paramd__StreamReply reply = PARAMD__STREAM_REPLY__INIT;
    reply.id = request->id;
    reply.window_bytes = request_memory_window(exchange.service->request_memory);
    bool handled = handle_enclosed(call, &exchange, request, &reply);
    if (!handled) {
        reply.code = exchange.error.code;
        reply.passing = exchange.retryable;
        reply.restore = exchange.restore_id;
        reply.error = error_as_text(&exchange.error);
    }
    if (exchange.parked) {
        park(call, &exchange);
        return;
    }
    call->sending = frame_encode(&reply.base, exchange.output, exchange.output_bytes);
    end_exchange(call, &exchange, handled);
    if (call->reservation.bytes) /* an idle stream must not keep it */
        call_start(call, false, NULL, 0, on_reply_sent);
    else
        call_receive(call, false, on_stream_request);
}
