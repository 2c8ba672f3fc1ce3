#include "tests/fuzz/payload.h"

#include "server/store/variable.h"
#include "tests/fuzz/require.h"

enum { MOST_ITEM_ELEMENTS = 1 << 16 };

static uint64_t rows_in(const struct variable *variable, const Paramd__Selection *rows)
{
    const Paramd__Selection__Range *range = rows->range;
    if (rows->ids)
        return rows->ids->n_values;
    if (!range)
        return variable->index.row_count;
    if (range->begin > range->end || range->end > variable->definition.rows)
        return 0;
    return row_index_ordinal(&variable->index, range->end) -
           row_index_ordinal(&variable->index, range->begin);
}

/* It looks past the catalog's functions, which hide a variable that is held. */
static uint64_t elements_in(const struct store *store, const Paramd__Selection *rows)
{
    for (size_t i = 0; i < store->variable_count; i++) {
        const struct variable *variable = store->variables[i];
        if (strcmp(variable->definition.name, rows->variable) == 0)
            return rows_in(variable, rows) * variable->definition.width;
    }
    return 0;
}

static void append(const struct store *store, const Paramd__Selection *rows, double value,
                   char **payload, size_t *size)
{
    uint64_t count = rows && (unsigned)rows->dtype < DTYPE_COUNT ? elements_in(store, rows) : 0;
    if (!count || count > MOST_ITEM_ELEMENTS)
        return;
    size_t bytes = dtype_size((enum dtype)rows->dtype);
    double element;
    values_convert(&value, DTYPE_F64, &element, (enum dtype)rows->dtype, 1);
    char *grown = realloc(*payload, *size + count * bytes);
    require(grown);
    *payload = grown;
    for (; count--; *size += bytes)
        memcpy(grown + *size, &element, bytes);
}

void *payload_for(struct store *store, const Paramd__StreamRequest *request, double value,
                  size_t *size)
{
    char *payload = NULL;
    *size = 0;
    if (request->request_case == PARAMD__STREAM_REQUEST__REQUEST_PUSH)
        for (size_t i = 0; i < request->push->n_items; i++)
            append(store, request->push->items[i]->rows, value, &payload, size);
    if (request->request_case == PARAMD__STREAM_REQUEST__REQUEST_MEASURE)
        for (size_t i = 0; i < request->measure->n_items; i++)
            append(store, request->measure->items[i]->rows, value, &payload, size);
    if (request->request_case == PARAMD__STREAM_REQUEST__REQUEST_WRITE)
        for (size_t i = 0; i < request->write->n_items; i++)
            append(store, request->write->items[i]->rows, value, &payload, size);
    return payload;
}
