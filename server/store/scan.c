#include "server/store/scan.h"

#include "server/store/catalog.h"
#include "server/store/keyed/eviction.h"

/* Rows move, so a scan goes by the keys' places in key_table_list's order, a window at a time. */
enum {
    WINDOW_ROWS = 1 << 10,   /* of the table's capacity, for each window */
    REPLY_WINDOWS = 1 << 10, /* that one reply looks through */
    PREFETCH_AHEAD = 16,
    COARSE_SHIFT = 32,
    FINE_SHIFT = 16
};

/*
 * A cursor has 24 bits of the table's tag, which is odd, above the top 32 bits of the next place. A
 * limit of very few keys may need a finer place. Its 16 more bits then displace most of the tag,
 * which is made even.
 */
static uint64_t cursor_at(const struct variable *variable, uint64_t place)
{
    uint64_t tag = (uint32_t)variable->scan_tag >> 8 | 1;
    uint64_t fine = (uint16_t)(place >> FINE_SHIFT);
    return (fine ? fine << 8 | (tag & 0xfe) : tag) << 32 | place >> COARSE_SHIFT;
}

static uint64_t place_at(uint64_t cursor)
{
    uint64_t fine = cursor >> 32 & 1 ? 0 : (uint16_t)(cursor >> 40);
    return cursor << COARSE_SHIFT | fine << FINE_SHIFT;
}

/* Moves the place on, to 0 after the last key. A window that has too many keys is halved. */
static bool list_rows(const struct key_table *table, uint64_t *place, uint32_t *rows, size_t most,
                      size_t *count, struct error *error)
{
    unsigned shift = 64 - KEY_PART_BITS;
    while (table->capacity >> (64 - shift) > WINDOW_ROWS)
        shift--;
    for (size_t windows = 0; windows < REPLY_WINDOWS && *count < most; windows++) {
        uint64_t last = *place | ((UINT64_C(1) << shift) - 1);
        size_t found = key_table_list(table, *place, last, rows + *count, most - *count);
        if (found != SIZE_MAX) {
            *count += found;
            if (!(*place = last + 1))
                break;
        } else if (shift > (*count ? COARSE_SHIFT : FINE_SHIFT)) {
            shift--;
        } else {
            return *count ||
                   fail(error, ERROR_EXHAUSTED,
                        "its next keys can only be listed together; ask for more than %zu", most);
        }
    }
    return true;
}

static bool scan(const struct store *store, struct variable *variable, struct scan_request *request,
                 struct error *error)
{
    const struct key_table *table = &variable->keyed->table;
    uint64_t place = place_at(request->cursor);
    if (request->cursor && request->cursor != cursor_at(variable, place))
        return fail(
            error, ERROR_ABORTED,
            "its rows have been loaded, moved or created anew since this scan began; begin again");
    size_t most =
        request->limit && request->limit < LIMIT_SCAN_KEYS ? request->limit : LIMIT_SCAN_KEYS;
    uint32_t *rows = arena_array(request->arena, most, sizeof *rows);
    if (!rows || !(request->keys = arena_array(request->arena, most, sizeof *request->keys)))
        return fail_no_memory(error);
    size_t count = 0;
    if (!list_rows(table, &place, rows, most, &count, error))
        return false;
    struct eviction_policy policy = policy_now(store, variable);
    for (size_t i = 0; i < count; i++) {
        if (i + PREFETCH_AHEAD < count)
            __builtin_prefetch(&table->entries[rows[i + PREFETCH_AHEAD]]);
        if (keyed_has_row(variable->keyed, rows[i]) &&
            !policy_is_due(&policy, key_note(table, rows[i])))
            request->keys[request->count++] = table->entries[rows[i]].key;
    }
    request->cursor = place ? cursor_at(variable, place) : 0;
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
