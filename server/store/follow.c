#include "server/store/follow.h"

#include <stdlib.h>

#include "server/store/catalog.h"
#include "server/store/keyed/keyed.h"
#include "server/store/pass.h"

/* Gives the changed rows their ids, and leaves out those that are free. */
static size_t name_rows(const struct variable *variable, struct row_ref *refs, size_t count)
{
    const struct key_table *keys = variable->keyed ? &variable->keyed->table : NULL;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t row = refs[i].row;
        uint64_t id = keys ? (uint64_t)keys->entries[row].key : row_index_id(&variable->index, row);
        if (keys ? !keyed_has_row(variable->keyed, row) : id == NO_ID)
            continue;
        refs[kept] = (struct row_ref){row, kept, id};
        kept++;
    }
    return kept;
}

/*
 * A row may move behind a round that is under way. Its stamp brings it in the next round, so that
 * one is then added to this.
 */
static size_t take_rows(struct variable *variable, struct follow_request *request, uint64_t end,
                        struct row_ref *refs, size_t most)
{
    struct follow_cursor *cursor = &request->cursor;
    if (!cursor->position)
        cursor->moves = variable->moves;
    size_t count = changes_take_rows(&variable->changes, cursor, end, refs, most);
    request->more = cursor->position < end || cursor->moves != variable->moves;
    if (cursor->position >= end)
        *cursor =
            (struct follow_cursor){cursor->history, cursor->until, .deletions = cursor->deletions};
    return count;
}

static bool choose_rows(struct store *store, struct pass *pass, struct follow_request *request,
                        struct error *error)
{
    struct variable *variable = pass->variable;
    const struct key_table *keys = variable->keyed ? &variable->keyed->table : NULL;
    struct follow_cursor *cursor = &request->cursor;
    uint64_t end = keys ? keys->end : variable->index.stored_rows;
    size_t row_cost =
        row_bytes((struct row_format){request->dtype, pass->gather.width}) + sizeof(int64_t);
    size_t most = FOLLOW_REPLY_BYTES / row_cost < end ? FOLLOW_REPLY_BYTES / row_cost + 1 : end;
    if (!changes_open_round(&variable->changes, &store->memory, keys ? keys->capacity : end, keys,
                            cursor, &request->starts_over, error))
        return false;
    if (!(pass->refs = arena_array(request->arena, most, sizeof *pass->refs)) ||
        !(request->ids = arena_array(request->arena, most, sizeof *request->ids)) ||
        !(request->deleted = changes_take_deleted(&variable->changes, cursor, request->arena,
                                                  &request->deleted_count)))
        return fail_no_memory(error);
    size_t changed = take_rows(variable, request, end, pass->refs, most);
    request->id_count = pass->ref_count = name_rows(variable, pass->refs, changed);
    for (size_t i = 0; i < pass->ref_count; i++)
        request->ids[i] = (int64_t)pass->refs[i].id;
    return true;
}

static bool read_rows(struct device *device, struct pass *pass, struct follow_request *request,
                      struct error *error)
{
    enum dtype dtype = variable_format(pass->variable).dtype;
    size_t count = pass->ref_count * pass->gather.width;
    if (!count)
        return true;
    void *output = malloc(count * dtype_size(request->dtype));
    pass->gather.output =
        dtype == request->dtype ? output : arena_array(request->arena, count, dtype_size(dtype));
    if (!output || !pass->gather.output) {
        free(output);
        return fail_no_memory(error);
    }
    if (!pass_run_alone(device, pass, request->arena, error)) {
        free(output);
        return false;
    }
    if (dtype != request->dtype)
        values_convert(pass->gather.output, dtype, output, request->dtype, count);
    request->output = output;
    request->output_bytes = count * dtype_size(request->dtype);
    return true;
}

/* No key is deleted meanwhile, so a reply's deletions all came before its rows were read. */
static bool follow(struct store *store, struct variable *variable, struct follow_request *request,
                   struct error *error)
{
    struct pass pass = {variable, .unhurried = true};
    keyed_hold(variable->keyed);
    bool ok = variable_source(variable, request->average ? "average" : NULL, &pass.gather, error) &&
              choose_rows(store, &pass, request, error);
    keyed_release_index(variable->keyed);
    ok = ok && read_rows(store->config.device, &pass, request, error);
    keyed_release_rows(variable->keyed);
    return ok;
}

bool store_follow(struct store *store, struct follow_request *request, struct error *error)
{
    struct variable *variable = catalog_acquire(store, request->variable, error);
    if (!variable)
        return false;
    bool ok = variable_check_fingerprint(variable, request->fingerprint, error) &&
              dtype_check(request->dtype, variable->definition.dtype, error) &&
              follow(store, variable, request, error);
    variable_release(store, variable);
    return ok || fail_within(error, "variable '%s'", request->variable);
}
