/* Deletes and scans a keyed variable's keys, on the caller's thread. */
#include <string.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/shard_calls.h"
#include "client/lib/routing/chunks.h"

/* A scan's cursor has the shard above the shard's own cursor. */
enum { SHARD_SHIFT = 56 };
_Static_assert(LIMIT_SHARDS <= 1 << (64 - SHARD_SHIFT), "any shard fits");

enum paramd_code paramd_delete(paramd_client *client, const paramd_variable *variable,
                               struct paramd_rows keys, struct paramd_error *error)
{
    struct call *call = call_new(client_map(client), deadline_after(client->timeout));
    if (!call)
        return report_no_memory(error);
    struct transfer transfer;
    struct error problem;
    if (!handle_check_naming(&client->handles, variable, &problem) ||
        !transfer_delete(call, variable, keys, &transfer, &problem) ||
        !chunks_add(&client->engine, call, &transfer, 1, NULL, &problem)) {
        call_free(call);
        return report(&problem, error);
    }
    engine_run(&client->engine, call);
    return call_finish(&client->engine, call, error);
}

static bool check_scan(const paramd_client *client, const paramd_variable *variable,
                       uint64_t cursor, const int64_t *keys, size_t capacity, struct error *error)
{
    if (!handle_check(&client->handles, variable, error) || !variable)
        return false;
    bool ok = keyed_check(variable->placement.keyed, error) &&
              ((keys && capacity) || fail(error, ERROR_INVALID, "a scan needs room for a key")) &&
              (!cursor ||
               placement_has_shard(variable->placement, client_map(client),
                                   (uint32_t)(cursor >> SHARD_SHIFT)) ||
               fail(error, ERROR_INVALID, "the cursor is not from a scan of it"));
    return ok || fail_within(error, "variable '%s'", variable->name);
}

enum paramd_code paramd_scan(paramd_client *client, const paramd_variable *variable,
                             uint64_t *cursor, int64_t *keys, size_t room, size_t *count,
                             struct paramd_error *error)
{
    struct error problem;
    *count = 0;
    if (!check_scan(client, variable, *cursor, keys, room, &problem))
        return report(&problem, error);
    struct shard_range shards = placement_shards(variable->placement, client_map(client));
    uint32_t shard = *cursor ? (uint32_t)(*cursor >> SHARD_SHIFT) : shards.first;
    Paramd__ScanRequest request = PARAMD__SCAN_REQUEST__INIT;
    request.variable = (char *)variable->name;
    request.fingerprint = variable->rule->fingerprint;
    request.cursor = *cursor & ((UINT64_C(1) << SHARD_SHIFT) - 1);
    request.limit = room < LIMIT_SCAN_KEYS ? (uint32_t)room : LIMIT_SCAN_KEYS;
    struct call *call = call_shards(&client->engine, deadline_after(client->timeout),
                                    OPERATION_SCAN, &request, shard, shard + 1);
    const Paramd__ScanReply *reply = call ? call->messages->reply : NULL;
    if (reply && (reply->n_keys > room || reply->cursor >> SHARD_SHIFT)) {
        error_set(&problem, ERROR_INTERNAL, "a shard's reply to a scan is malformed");
        message_fail(call->messages, &problem);
    }
    enum paramd_code code = call_result(&client->engine, call, error);
    if (!code && reply) {
        if ((*count = reply->n_keys))
            memcpy(keys, reply->keys, *count * sizeof *keys);
        shard += !reply->cursor;
        *cursor = shard < shards.end ? (uint64_t)shard << SHARD_SHIFT | reply->cursor : 0;
    }
    call_free(call);
    return code;
}
