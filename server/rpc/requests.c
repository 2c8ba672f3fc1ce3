#include "server/rpc/requests.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "server/base/log.h"
#include "server/rpc/audit.h"
#include "server/rpc/dispatch.h"

/* Past these a stream reads no further, so that a client which reads no reply costs little. */
enum { HELD_REPLIES = 256 };

/* Lets the log refer to a request's values, which spares copying them. */
struct request_loan {
    struct loan loan;
    struct arena arena;
    grpc_byte_buffer *received;
};

static void end_loan(struct loan *loan)
{
    struct request_loan *request = CONTAINER_OF(loan, struct request_loan, loan);
    arena_free(&request->arena);
    grpc_byte_buffer_destroy(request->received);
    free(request);
}

/* NULL if the log would copy them. */
static struct loan *new_loan(const struct service *service, size_t message_bytes)
{
    struct request_loan *request =
        service->node && message_bytes >= WIRE_REFER_FROM_BYTES ? malloc(sizeof *request) : NULL;
    if (!request)
        return NULL;
    *request = (struct request_loan){{1, end_loan}};
    return &request->loan;
}

static void lend_request(struct call *call, struct exchange *exchange)
{
    struct request_loan *request = CONTAINER_OF(exchange->loan, struct request_loan, loan);
    request->arena = exchange->arena;
    request->received = call->received;
    exchange->arena = (struct arena){0};
    call->received = NULL;
}

static struct exchange begin_exchange(struct call *call, struct binding *binding)
{
    struct waiter *waiter = call->was_parked ? NULL : &call->waiter;
    if (waiter && !call->was_held)
        call->arrived = clock_now();
    call_prepare_parking(call);
    size_t message_bytes = grpc_byte_buffer_length(call->received);
    return (struct exchange){call->listener->service,
                             .binding = binding,
                             .role = call->caller.role,
                             .scope = call->caller.scope.names[0] ? &call->caller.scope : NULL,
                             .message_bytes = message_bytes,
                             .loan = new_loan(call->listener->service, message_bytes),
                             .reservation = &call->reservation,
                             .waiter = waiter,
                             .holder = &call->waiter};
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
    call_park(call, exchange->is_held);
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
    if (call->operation < OPERATION_COUNT && !exchange->ends_call)
        record(call, handled ? NULL : &exchange->error);
    if (exchange->loan)
        lend_request(call, exchange);
    exchange_free(exchange);
    call_forget_request(call);
}

static bool hold(struct call *call, const struct exchange *exchange, grpc_byte_buffer *reply,
                 struct reservation *reservation)
{
    const struct node *node = exchange->service->node;
    return node &&
           outbox_hold(&call->outbox, node->duty.log, exchange->log_life, reply, reservation);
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
    hold(call, &exchange, NULL, &(struct reservation){0});
    (exchange.ends_call ? call_break_off : call_finish_with)(call, true,
                                                             handled ? NULL : &exchange.error);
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

static void send_and_read_on(struct call *call, const struct exchange *exchange)
{
    if (hold(call, exchange, call->sending, &call->reservation)) {
        call->sending = NULL;
        call->completion.done = on_reply_sent;
        if (outbox_defer(&call->outbox, HELD_REPLIES, &call->completion))
            return;
    }
    if (call->reservation.bytes) /* an idle stream must not keep it */
        call_start(call, false, NULL, 0, on_reply_sent);
    else
        call_receive(call, false, on_stream_request);
}

void on_stream_request(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    if (!call_stream_goes_on(call, ok))
        return;
    call->operation = OPERATION_COUNT;
    struct exchange exchange = begin_exchange(call, &call->binding);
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
        reply.epoch = exchange.epoch;
        reply.applied = exchange.was_applied;
        reply.error = error_as_text(&exchange.error);
    }
    if (exchange.parked) {
        park(call, &exchange);
        return;
    }
    if (exchange.ends_call) {
        end_exchange(call, &exchange, false);
        call_break_off(call, false, &exchange.error);
        return;
    }
    if (exchange.service->node)
        reply.map_stamp = exchange.service->node->duty.map_stamp;
    call->sending = frame_encode(&reply.base, exchange.output, exchange.output_bytes);
    end_exchange(call, &exchange, handled);
    send_and_read_on(call, &exchange);
}
