#include "server/checkpoint/tensors.h"

#include <stdio.h>
#include <string.h>

#define INTEGERS(name, bytes, type)                                       \
    {                                                                     \
        name, .row_bytes = (bytes), .one_a_row = true, .integers = (type) \
    }

const struct array key_arrays[] = {INTEGERS("keys", 8, "I64"), INTEGERS("idle", 8, "U64")};
const struct array waiting_arrays[] = {INTEGERS("waiting_keys", 8, "I64"),
                                       INTEGERS("waiting_pushes", 1, "U8")};

struct tensor_entry tensor_of(const struct definition *definition, const struct array *array,
                              uint64_t rows, struct arena *arena)
{
    size_t rank = array->one_a_row || !definition->rank ? 1 : definition->rank;
    size_t name_bytes = strlen(array->name) + strlen(definition->name) + 2;
    int64_t *shape = arena_copy(arena, definition->shape, rank, sizeof *shape);
    char *name = shape ? arena_array(arena, name_bytes, 1) : NULL;
    if (name) {
        snprintf(name, name_bytes, "%s/%s", array->name, definition->name);
        shape[0] = (int64_t)rows;
    }
    return (struct tensor_entry){
        name, array->integers ? array->integers : safetensors_dtype_name(array->dtype), shape, rank,
        .bytes = rows * array->row_bytes};
}
