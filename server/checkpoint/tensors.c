#include "server/checkpoint/tensors.h"

#include <stdio.h>
#include <string.h>

const struct column CHANGED_IDS = {"changed_ids", 8, .one_a_row = true, .integers = "I64"};
const struct column STALE_KEYS = {"stale_keys", 8, .one_a_row = true, .integers = "I64"};
const struct column USED_KEYS = {"used_keys", 8, .one_a_row = true, .integers = "I64"};
const struct column USED_IDLE = {"used_idle", 8, .one_a_row = true, .integers = "U64"};
const struct column ELAPSED = {"elapsed", 8, .one_a_row = true, .integers = "U64"};

struct tensor_entry tensor_of(const struct definition *definition, const struct column *column,
                              uint64_t rows, struct arena *arena)
{
    size_t rank = column->one_a_row || !definition->rank ? 1 : definition->rank;
    size_t name_bytes = strlen(column->name) + strlen(definition->name) + 2;
    int64_t *shape = arena_copy(arena, definition->shape, rank, sizeof *shape);
    char *name = shape ? arena_array(arena, name_bytes, 1) : NULL;
    if (name) {
        snprintf(name, name_bytes, "%s/%s", column->name, definition->name);
        shape[0] = (int64_t)rows;
    }
    return (struct tensor_entry){
        name, column->integers ? column->integers : safetensors_dtype_name(column->dtype), shape,
        rank, .bytes = rows * column->row_bytes};
}
