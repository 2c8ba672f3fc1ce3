#include "client/cli/blocks.h"

#include <stdlib.h>

#include "client/cli/description.h"
#include "client/cli/words.h"

_Static_assert((int)DTYPE_F32 == PARAMD_FLOAT32 && (int)DTYPE_F64 == PARAMD_FLOAT64,
               "one numbering");

enum { BLOCK_BYTES = 8 << 20 }; /* or one row, if that is larger */

static bool fetch_shape(struct blocks *blocks, struct invocation *call, struct error *error)
{
    struct paramd_description *description;
    if (!description_fetch(call, &description, error))
        return false;
    const struct paramd_definition *definition = description->definition;
    for (; blocks->rank < definition->rank && blocks->rank < LIMIT_RANK; blocks->rank++)
        blocks->shape[blocks->rank] = definition->shape[blocks->rank];
    paramd_free(description);
    return true;
}

/* The shape and the handle come from two calls, and the buffers must suit both. */
static bool check_same_variable(const struct blocks *blocks, struct error *error)
{
    uint64_t rows = blocks->rank ? (uint64_t)blocks->shape[0] : 1, width = 1;
    for (size_t axis = 1; axis < blocks->rank; axis++)
        width *= (uint64_t)blocks->shape[axis];
    return (rows == paramd_variable_rows(blocks->variable) && width == blocks->width) ||
           fail(error, ERROR_CONFLICT, "variable '%s' was replaced just now; try again",
                paramd_variable_name(blocks->variable));
}

bool blocks_open(struct blocks *blocks, struct invocation *call, struct error *error)
{
    *blocks = (struct blocks){0};
    const char *name = call->operands[0];
    if (!connect_cluster(call, error) || !fetch_shape(blocks, call, error) ||
        !succeeded(call, paramd_open(call->client, name, &blocks->variable, &call->problem), error))
        return false;
    blocks->dtype = (enum dtype)paramd_variable_dtype(blocks->variable);
    blocks->width = paramd_variable_width(blocks->variable);
    size_t row_bytes = blocks->width * dtype_size(blocks->dtype);
    size_t buffer_bytes = row_bytes > BLOCK_BYTES ? row_bytes : BLOCK_BYTES;
    blocks->block_rows = buffer_bytes / row_bytes;
    blocks->buffer = allocated(malloc(buffer_bytes));
    return check_same_variable(blocks, error);
}

size_t blocks_rows_at(const struct blocks *blocks, size_t first)
{
    size_t left = (blocks->rank ? (size_t)blocks->shape[0] : 1) - first;
    return left < blocks->block_rows ? left : blocks->block_rows;
}

void blocks_report(const struct blocks *blocks, struct invocation *call, const char *verb,
                   const char *direction)
{
    const char *name = call->operands[0], *dtype = dtype_words[blocks->dtype];
    struct phrase path = format_printable(call->operands[1]);
    if (call->json)
        json_object_update_new(call->json,
                               json_pack("{ss ss so ss}", "name", name, "file", path.text, "shape",
                                         shape_json(blocks->shape, blocks->rank), "dtype", dtype));
    else
        printf("%s %s %s %s: %s %s\n", verb, name, direction, path.text,
               format_shape(blocks->shape, blocks->rank).text, dtype);
}
