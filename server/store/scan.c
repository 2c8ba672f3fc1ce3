#include "server/store/scan.h"

#include "server/store/catalog.h"
#include "server/store/keyed/eviction.h"

enum {
    SCAN_ROWS = 1 << 20, /* that one reply looks through */
    SCAN_TAG_BITS = 24
};

/* A cursor is the table's tag, which is never 0, and below that the next row. */
static bool scan(const struct store *store, struct variable *variable, struct scan_request *request,
                 struct error *error)
{
    const struct key_table *table = &variable->keyed->table;
    uint64_t tag = variable->keyed->scan_tag >> (32 - SCAN_TAG_BITS) | 1;
    if (request->cursor && request->cursor >> 32 != tag)
        return fail(error, ERROR_ABORTED,
                    "its rows have been loaded or created anew since this scan began; begin again");
    size_t most =
        request->limit && request->limit < LIMIT_SCAN_KEYS ? request->limit : LIMIT_SCAN_KEYS;
    if (!(request->keys = arena_array(request->arena, most, sizeof *request->keys)))
        return fail_no_memory(error);
    struct eviction_policy policy = policy_now(store, variable);
    uint32_t row = key_table_next(table, (uint32_t)request->cursor);
    for (size_t looked = 0; row < table->end && request->count < most && looked < SCAN_ROWS;
         looked++, row = key_table_next(table, row + 1))
        if (!policy_is_due(&policy, key_note(table, row)))
            request->keys[request->count++] = table->entries[row].key;
    request->cursor = row < table->end ? tag << 32 | row : 0;
    return true;
}

bool store_scan(struct store *store, struct scan_request *request, struct error *error)
{
    struct variable *variable =
        catalog_acquire_keyed(store, request->variable, request->fingerprint, error);
    if (!variable)
        return false;
    keyed_hold(variable->keyed);
    bool ok = scan(store, variable, request, error);
    keyed_release(variable->keyed);
    variable_release(store, variable);
    return ok || fail_within(error, "variable '%s'", request->variable);
}
