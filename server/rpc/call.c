#include "server/rpc/call.h"

#include <stdlib.h>

void call_forget_reply(struct call *call)
{
    grpc_byte_buffer_destroy(call->sending);
    call->sending = NULL;
    requester_release_reply(&call->requester);
}

void call_on_closed(struct completion *completion, bool ok)
{
    (void)ok;
    struct call *call = (struct call *)completion;
    struct listener *listener = call->listener;
    service_hang_up(listener->service, &call->requester.binding);
    if (call->rings)
        ring_stream_abandon(call->rings);
    if (call->peer.ticket)
        standby_hang_up(listener->service->node->standby, &call->peer);
    grpc_byte_buffer_destroy(call->received);
    call_forget_reply(call);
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

void call_start(struct call *call, bool first, const grpc_op *ops, size_t count, call_step *done)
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
    rpc_start_batch(call->grpc, batch, used, &call->completion);
}

static void send_status(struct completion *completion, bool ok)
{
    (void)ok;
    struct call *call = (struct call *)completion;
    call->trailer = (grpc_metadata){grpc_slice_from_static_string(REFUSED_KEY),
                                    grpc_slice_from_static_string("1")};
    grpc_op ops[] = {
        {GRPC_OP_SEND_STATUS_FROM_SERVER,
         .data.send_status_from_server = {call->is_refused, &call->trailer, .status = call->status,
                                          .status_details = &call->status_text}},
        {GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server = {&call->cancelled}},
    };
    call_start(call, call->has_sent_nothing, ops, 2, call_on_closed);
}

void call_break_off(struct call *call, bool first, struct error *error)
{
    call->has_sent_nothing = first;
    call->status = error ? (grpc_status_code)error->code : GRPC_STATUS_OK;
    call->status_text = grpc_slice_from_copied_string(error ? error_as_text(error) : "");
    call->completion.done = send_status;
    if (!outbox_defer(&call->outbox, 1, &call->completion))
        send_status(&call->completion, true);
}

void call_finish_with(struct call *call, bool first, struct error *error)
{
    call->is_refused = error;
    call_break_off(call, first, error);
}

/* An empty batch completes at once, and so brings the request to a polling thread again. */
void call_resume(struct requester *requester)
{
    struct call *call = CONTAINER_OF(requester, struct call, requester);
    rpc_start_batch(call->grpc, NULL, 0, &call->completion);
}

void call_receive(struct call *call, bool first, call_step *done)
{
    grpc_op op = {GRPC_OP_RECV_MESSAGE, .data.recv_message = {&call->received}};
    call_start(call, first, &op, 1, done);
}

void call_forget_request(struct call *call)
{
    grpc_byte_buffer_destroy(call->received);
    call->received = NULL;
}

bool call_check_received(struct call *call, bool ok, struct error *error)
{
    return (ok && call->received) || fail(error, ERROR_INVALID, "the call has no request");
}

bool call_stream_goes_on(struct call *call, bool ok)
{
    struct error error;
    bool has_ended = !ok || !call->received;
    if (!call->requester.was_parked) /* or it would lose the reservation that it has waited for */
        call_forget_reply(call);
    if (!has_ended && requester_identify(&call->requester, &error))
        return true;
    call_finish_with(call, false, has_ended ? NULL : &error);
    return false;
}
