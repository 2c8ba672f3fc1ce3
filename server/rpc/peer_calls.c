#include "server/rpc/peer_calls.h"

#include "server/base/log.h"

/* Whoever may send a log may set every value of every job. */
static bool check_peer(const struct call *call, struct error *error)
{
    if (!call->listener->service->node)
        return fail(error, ERROR_ABORTED, "it is not a node of a managed cluster");
    if (call->requester.caller.role == ROLE_ADMIN && !call->requester.caller.scope.names[0])
        return true;
    log_warning("refused a primary whose token is not an admin's for the whole cluster");
    return fail(error, ERROR_FORBIDDEN, "a node needs an admin's token for the whole cluster");
}

static bool answer(struct call *call, struct standby *standby, struct error *error)
{
    struct arena arena = {0};
    struct payload payload;
    Peer__Reply reply = PEER__REPLY__INIT;
    const Peer__Request *request =
        frame_decode(call->received, &peer__request__descriptor, &arena, &payload, error);
    if (request && standby_answer(standby, &call->peer, request, &payload, &reply, &arena, error))
        call->sending = frame_encode(&reply.base, NULL, 0);
    arena_free(&arena);
    call_forget_request(call);
    return call->sending;
}

static void on_peer_request(struct call *call, bool ok, bool is_log)
{
    struct error error;
    if (!call_stream_goes_on(call, ok))
        return;
    if (!check_peer(call, &error)) {
        call_finish_with(call, false, &error);
        return;
    }
    struct standby *standby = call->listener->service->node->standby;
    call->peer.is_log = is_log;
    requester_prepare_parking(&call->requester);
    if (is_log && call->peer.ticket && standby_wait_for_room(standby, &call->requester.waiter))
        requester_park(&call->requester, false);
    else if (answer(call, standby, &error))
        call_receive(call, false, is_log ? on_log_request : on_beat_request);
    else
        call_finish_with(call, false, &error);
}

void on_log_request(struct completion *completion, bool ok)
{
    on_peer_request((struct call *)completion, ok, true);
}

void on_beat_request(struct completion *completion, bool ok)
{
    on_peer_request((struct call *)completion, ok, false);
}
