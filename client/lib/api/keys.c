/* Deletes and scans a keyed variable's keys, on the caller's thread. */
#include <string.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/shard_calls.h"
#include "client/lib/routing/chunks.h"
#include "client/lib/routing/resplit.h"

/*
 * A scan's cursor has the shard above the shard's own cursor, which never fits in 32 bits. Between
 * two shards it has the number of moves so far in place of that.
 */
enum { SHARD_SHIFT = 56 };
_Static_assert(LIMIT_SHARDS <= 1 << (64 - SHARD_SHIFT), "any shard fits");

enum paramd_code paramd_delete(paramd_client *client, const paramd_variable *variable,
                               struct paramd_rows keys, struct paramd_error *error)
{
    struct call *call = call_new(client_map(client), deadline_after(client->timeout));
    if (!call)
        return report_no_memory(error);
    call->split_again = resplit;
    struct transfer transfer;
    struct error problem;
    if (!handle_check_naming(&client->handles, variable, &problem) ||
        !transfer_delete(call, variable, keys, &transfer, &problem) ||
        !chunks_add(&client->engine.context, call, &transfer, 1, NULL, &problem)) {
        call_free(call);
        return report(&problem, error);
    }
    engine_run(&client->engine, call);
    return call_finish(&client->engine, call, error);
}

static uint64_t place_of(uint64_t cursor)
{
    return cursor & ((UINT64_C(1) << SHARD_SHIFT) - 1);
}

static bool check_cursor(const struct cluster_map *map, const paramd_variable *variable,
                         uint64_t cursor, struct error *error)
{
    bool has_shard =
        placement_has_shard(variable->placement, map, (uint32_t)(cursor >> SHARD_SHIFT));
    if (!cursor ||
        (has_shard && (place_of(cursor) > UINT32_MAX || place_of(cursor) == map->epoch - 1)))
        return true;
    return map->epoch == 1 && !has_shard
               ? fail(error, ERROR_INVALID, "the cursor is not from a scan of it")
               : fail(error, ERROR_ABORTED,
                      "its rows have been moved since this scan began; begin again");
}

static bool check_scan(const paramd_client *client, const struct cluster_map *map,
                       const paramd_variable *variable, uint64_t cursor, bool has_room,
                       struct error *error)
{
    if (!handle_check(&client->handles, variable, error) || !variable)
        return false;
    bool ok = keyed_check(variable->placement.keyed, error) &&
              (has_room || fail(error, ERROR_INVALID, "a scan needs room for a key")) &&
              check_cursor(map, variable, cursor, error);
    return ok || fail_within(error, "variable '%s'", variable->name);
}

/* NULL if memory has run out. */
static struct call *ask_for_keys(paramd_client *client, const struct cluster_map *map,
                                 const paramd_variable *variable, uint64_t cursor, size_t room)
{
    uint32_t shard = cursor ? (uint32_t)(cursor >> SHARD_SHIFT)
                            : placement_shards(variable->placement, map).first;
    Paramd__ScanRequest request = PARAMD__SCAN_REQUEST__INIT;
    request.variable = (char *)variable->name;
    request.fingerprint = variable->rule->fingerprint;
    request.cursor = place_of(cursor) > UINT32_MAX ? place_of(cursor) : 0;
    request.limit = room < LIMIT_SCAN_KEYS ? (uint32_t)room : LIMIT_SCAN_KEYS;
    struct call *call = call_prepare(map, deadline_after(client->timeout), OPERATION_SCAN, &request,
                                     shard, shard + 1, NULL);
    if (call)
        engine_run(&client->engine, call);
    return call;
}

enum paramd_code paramd_scan(paramd_client *client, const paramd_variable *variable,
                             uint64_t *cursor, int64_t *keys, size_t room, size_t *count,
                             struct paramd_error *error)
{
    struct error problem;
    struct call *call = NULL;
    *count = 0;
    do {
        const struct cluster_map *map = client_map(client);
        call_free(call);
        if (!check_scan(client, map, variable, *cursor, keys && room, &problem))
            return report(&problem, error);
        call = ask_for_keys(client, map, variable, *cursor, room);
    } while (call_wants_repeating(call));
    const Paramd__ScanReply *reply = call ? call->messages->reply : NULL;
    if (reply && (reply->n_keys > room || reply->cursor >> SHARD_SHIFT)) {
        error_set(&problem, ERROR_INTERNAL, "a shard's reply to a scan is malformed");
        message_fail(call->messages, &problem);
    }
    enum paramd_code code = call_result(&client->engine, call, error);
    if (!code && reply) {
        if ((*count = reply->n_keys))
            memcpy(keys, reply->keys, *count * sizeof *keys);
        uint32_t shard = call->messages->shard + !reply->cursor;
        uint64_t place = reply->cursor ? reply->cursor : call->map->epoch - 1;
        bool goes_on = shard < placement_shards(variable->placement, call->map).end;
        *cursor = goes_on ? (uint64_t)shard << SHARD_SHIFT | place : 0;
    }
    call_free(call);
    return code;
}
