#include "server/rpc/requests.h"

/* Past these a stream reads no further, so that a client which reads no reply costs little. */
enum { HELD_REPLIES = 256 };

static void end_exchange(struct call *call, struct exchange *exchange, bool handled)
{
    exchange_end(&call->requester, exchange, handled, call->received,
                 call->sending ? grpc_byte_buffer_length(call->sending) : 0);
    call->received = NULL;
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
    struct requester *requester = &call->requester;
    struct error error;
    if (!call_check_received(call, ok, &error) || !requester_identify(requester, &error)) {
        call_finish_with(call, true, &error);
        return;
    }
    struct exchange exchange =
        exchange_begin(requester, false, grpc_byte_buffer_length(call->received));
    exchange.request = frame_decode(call->received, operations[requester->operation].request,
                                    &exchange.arena, &exchange.input, &exchange.error);
    bool handled = exchange.request && exchange_handle(requester, &exchange);
    if (exchange.parked) {
        exchange_park(requester, &exchange);
        return;
    }
    if (handled)
        call->sending = frame_encode(exchange.reply, exchange.output, exchange.output_bytes);
    end_exchange(call, &exchange, handled);
    hold(call, &exchange, NULL, &(struct reservation){0});
    (exchange.ends_call ? call_break_off : call_finish_with)(call, true,
                                                             handled ? NULL : &exchange.error);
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
    if (hold(call, exchange, call->sending, &call->requester.reservation)) {
        call->sending = NULL;
        call->completion.done = on_reply_sent;
        if (outbox_defer(&call->outbox, HELD_REPLIES, &call->completion))
            return;
    }
    if (call->requester.reservation.bytes) /* an idle stream must not keep it */
        call_start(call, false, NULL, 0, on_reply_sent);
    else
        call_receive(call, false, on_stream_request);
}

/* A stream has rings at most once. */
static void answer_invitation(struct call *call, const Paramd__HelloRequest *request,
                              Paramd__HelloReply *reply, struct arena *arena)
{
    if (!request->invitation || reply->not_primary || call->rings ||
        !(reply->offer = message_new(arena, &paramd__ring_offer__descriptor)))
        return;
    struct error error;
    call->rings = ring_stream_offer(call->listener->ring_pool, &call->requester,
                                    request->invitation, reply->offer, &error);
    if (!call->rings && !(reply->offer->refusal = arena_string(arena, error.message)))
        reply->offer = NULL;
}

void on_stream_request(struct completion *completion, bool ok)
{
    struct call *call = (struct call *)completion;
    struct requester *requester = &call->requester;
    if (!call_stream_goes_on(call, ok))
        return;
    struct exchange exchange =
        exchange_begin(requester, true, grpc_byte_buffer_length(call->received));
    const Paramd__StreamRequest *request =
        frame_decode(call->received, &paramd__stream_request__descriptor, &exchange.arena,
                     &exchange.input, &exchange.error);
    if (!request) { /* it has no id to answer to */
        end_exchange(call, &exchange, false);
        call_finish_with(call, false, &exchange.error);
        return;
    }
    Paramd__StreamReply reply;
    bool handled = exchange_handle_enclosed(requester, &exchange, request, &reply);
    if (exchange.parked) {
        exchange_park(requester, &exchange);
        return;
    }
    if (exchange.ends_call) {
        end_exchange(call, &exchange, false);
        call_break_off(call, false, &exchange.error);
        return;
    }
    if (handled && requester->operation == OPERATION_HELLO)
        answer_invitation(call, request->hello, reply.hello, &exchange.arena);
    call->sending = frame_encode(&reply.base, exchange.output, exchange.output_bytes);
    end_exchange(call, &exchange, handled);
    send_and_read_on(call, &exchange);
}
