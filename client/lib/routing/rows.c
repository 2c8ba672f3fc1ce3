#include "client/lib/routing/rows.h"

#include <inttypes.h>

#include "common/limits.h"

bool rows_count(const paramd_variable *variable, struct paramd_rows rows, struct chosen_rows *out,
                struct error *error)
{
    *out = (struct chosen_rows){NULL, 0, rows.count};
    if (variable->placement.keyed && !keys_check(rows_have_ids(rows), error))
        return false;
    switch (rows.kind) {
    case PARAMD_ALL_ROWS:
        out->count = variable->rows;
        return (!rows.ids && !rows.count && !rows.first) ||
               fail(error, ERROR_INVALID, "its rows have ids or a count, but no kind");
    case PARAMD_ROW_RANGE:
        out->first = (uint64_t)rows.first;
        return range_check(out->first, out->first + rows.count, variable->rows, error);
    case PARAMD_IDS_INT64:
    case PARAMD_IDS_INT32:
        return rows.count <= LIMIT_ITEM_IDS ||
               fail(error, ERROR_EXHAUSTED, "an item has at most %d ids", LIMIT_ITEM_IDS);
    }
    return fail(error, ERROR_INVALID, "there is no kind of rows number %d", rows.kind);
}

static const int64_t *ids_as_int64(struct paramd_rows rows, struct arena *arena)
{
    if (rows.kind == PARAMD_IDS_INT64 && rows.count)
        return rows.ids;
    int64_t *wide = arena_array(arena, rows.count, sizeof *wide);
    for (size_t i = 0; wide && i < rows.count; i++)
        wide[i] = ((const int32_t *)rows.ids)[i];
    return wide;
}

bool rows_read_ids(const paramd_variable *variable, struct paramd_rows rows, struct arena *arena,
                   struct chosen_rows *out, struct error *error)
{
    if (rows.count && !rows.ids)
        return fail(error, ERROR_INVALID, "its ids are NULL");
    if (!(out->ids = ids_as_int64(rows, arena)))
        return fail_no_memory(error);
    return variable->placement.keyed || ids_check(out->ids, rows.count, variable->rows, error);
}

bool buffer_check(const void *buffer, size_t count, uint64_t rows, size_t width,
                  struct error *error)
{
    if (count != rows * width)
        return fail(error, ERROR_INVALID,
                    "%" PRIu64 " rows of width %zu have %" PRIu64 " elements, but the count is %zu",
                    rows, width, rows * width, count);
    return buffer || !count || fail(error, ERROR_INVALID, "its buffer is NULL");
}

bool wire_check(enum paramd_wire wire, struct error *error)
{
    return (unsigned)wire <= PARAMD_WIRE_BFLOAT16 ||
           fail(error, ERROR_INVALID, "there is no wire format number %d", wire);
}
