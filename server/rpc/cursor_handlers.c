/* Scan and Follow, which go through a variable's rows by a cursor. */
#include "server/rpc/service.h"
#include "server/store/follow.h"
#include "server/store/scan.h"

bool handle_scan(struct exchange *exchange)
{
    const Paramd__ScanRequest *given = exchange->request;
    Paramd__ScanReply *reply = exchange->reply;
    struct scan_request request = {given->variable, given->fingerprint, given->limit,
                                   &exchange->arena, given->cursor};
    if (exchange_admit_output(exchange, LIMIT_SCAN_KEYS * sizeof(int64_t), &exchange->error) !=
            OUTPUT_ADMITTED ||
        !store_scan(&exchange->service->shard->store, &request, &exchange->error))
        return false;
    reply->keys = request.keys;
    reply->n_keys = request.count;
    reply->cursor = request.cursor;
    return true;
}

enum { CURSOR_WORDS = 5 };

bool handle_follow(struct exchange *exchange)
{
    const Paramd__FollowRequest *given = exchange->request;
    Paramd__FollowReply *reply = exchange->reply;
    struct follow_request request = {given->variable, given->fingerprint, (enum dtype)given->dtype,
                                     given->average, &exchange->arena};
    const uint64_t *words = given->cursor;
    if (given->n_cursor == CURSOR_WORDS) /* any other starts over */
        request.cursor = (struct follow_cursor){
            words[0], (uint32_t)(words[1] >> 32), (uint32_t)words[1], words[2], words[3], words[4]};
    if (!(reply->cursor = arena_array(&exchange->arena, CURSOR_WORDS, sizeof *reply->cursor)))
        return fail_no_memory(&exchange->error);
    if (exchange_admit_output(exchange, FOLLOW_REPLY_BYTES, &exchange->error) != OUTPUT_ADMITTED ||
        !store_follow(&exchange->service->shard->store, &request, &exchange->error))
        return false;
    reply->cursor[0] = request.cursor.history;
    reply->cursor[1] = (uint64_t)request.cursor.since << 32 | request.cursor.until;
    reply->cursor[2] = request.cursor.position;
    reply->cursor[3] = request.cursor.deletions;
    reply->cursor[4] = request.cursor.moves;
    reply->n_cursor = CURSOR_WORDS;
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
