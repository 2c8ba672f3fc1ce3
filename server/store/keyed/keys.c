/* Deleting keys, and scanning them. */
#include "server/store/keyed/eviction.h"

enum {
    DELETE_BATCH = 1024, /* keys under one hold of the lock */
    SCAN_ROWS = 1 << 20, /* that one reply looks through */
    SCAN_TAG_BITS = 24
};

static struct variable *acquire_keyed(struct store *store, const char *name, uint64_t fingerprint,
                                      struct error *error)
{
    struct variable *variable = catalog_acquire(store, name, 0, error);
    if (!variable || (variable_check_fingerprint(variable, fingerprint, error) &&
                      keyed_check(variable->keyed, error)))
        return variable;
    error_prefix(error, "variable '%s'", name);
    variable_release(store, variable);
    return NULL;
}

static void delete_keys(struct variable *variable, const int64_t *keys, size_t count)
{
    struct keyed *keyed = variable->keyed;
    for (size_t done = 0; done < count; done += DELETE_BATCH) {
        size_t length = count - done < DELETE_BATCH ? count - done : DELETE_BATCH;
        uint32_t rows[DELETE_BATCH];
        pthread_rwlock_wrlock(&keyed->rows_lock);
        key_table_find(&keyed->table, keys + done, length, rows);
        for (size_t i = 0; i < length; i++) {
            if (rows[i] == NO_ROW)
                admission_set(&keyed->admission, keys[done + i], 0);
            else if (bit_at(keyed->table.taken, rows[i])) /* it may be named twice */
                keyed_remove(variable, rows[i]);
        }
        pthread_rwlock_unlock(&keyed->rows_lock);
    }
}

static bool delete_items(struct store *store, const struct data_request *request,
                         struct error *error)
{
    struct variable **variables =
        arena_array(request->arena, request->item_count, sizeof *variables);
    bool ok = variables || fail_no_memory(error);
    size_t held = 0;
    while (ok && held < request->item_count) {
        const struct selection *rows = &request->items[held].rows;
        struct variable *variable = acquire_keyed(store, rows->variable, rows->fingerprint, error);
        if (variable)
            variables[held++] = variable;
        ok = variable && (variable_check_rows(store, variable, rows, error) ||
                          fail_within(error, "variable '%s'", rows->variable));
    }
    for (size_t i = 0; i < held; i++) {
        if (ok)
            delete_keys(variables[i], request->items[i].rows.ids, request->items[i].rows.id_count);
        variable_release(store, variables[i]);
    }
    return ok;
}

bool store_delete(struct store *store, struct data_request *request, struct error *error)
{
    struct turn turn;
    return turn_begin(store->sessions, &request->origin, &turn, error) &&
           turn_end(store->sessions, &turn, turn.repeat || delete_items(store, request, error),
                    error);
}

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
        acquire_keyed(store, request->variable, request->fingerprint, error);
    if (!variable)
        return false;
    keyed_hold(variable->keyed);
    bool ok = scan(store, variable, request, error);
    keyed_release(variable->keyed);
    variable_release(store, variable);
    return ok || fail_within(error, "variable '%s'", request->variable);
}
