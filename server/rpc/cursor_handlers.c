/* Scan and Follow, which go through a variable's rows by a cursor. */
#include "server/rpc/service.h"

bool handle_scan(struct exchange *exchange)
{
    const Paramd__ScanRequest *given = exchange->request;
    Paramd__ScanReply *reply = exchange->reply;
    struct scan_request request = {given->variable, given->fingerprint, given->limit,
                                   &exchange->arena, given->cursor};
    if (!store_scan(exchange->service->store, &request, &exchange->error))
        return false;
    reply->keys = request.keys;
    reply->n_keys = request.count;
    reply->cursor = request.cursor;
    return true;
}

bool handle_follow(struct exchange *exchange)
{
    const Paramd__FollowRequest *given = exchange->request;
    Paramd__FollowReply *reply = exchange->reply;
    struct follow_request request = {given->variable, given->fingerprint, (enum dtype)given->dtype,
                                     given->average, &exchange->arena};
    if (given->cursor)
        FOLLOW_CURSOR_COPY(&request.cursor, given->cursor);
    if (!(reply->cursor = message_new(&exchange->arena, &paramd__follow_cursor__descriptor)))
        return fail_no_memory(&exchange->error);
    if (!store_follow(exchange->service->store, &request, &exchange->error))
        return false;
    FOLLOW_CURSOR_COPY(reply->cursor, &request.cursor);
    reply->starts_over = request.starts_over;
    reply->deleted = request.deleted;
    reply->n_deleted = request.deleted_count;
    reply->ids = request.ids;
    reply->n_ids = request.id_count;
    reply->more = request.more;
    exchange->output = request.output;
    exchange->output_bytes = request.output_bytes;
    return true;
}
