#include "client/cli/blocks.h"

#include <stdlib.h>

enum { BLOCK_BYTES = 8 << 20 }; /* or one row, if that is larger */

struct blocks blocks_new(const struct selection *selection, enum paramd_dtype dtype)
{
    size_t row_bytes = selection->width * paramd_dtype_size(dtype);
    size_t bytes = row_bytes > BLOCK_BYTES ? row_bytes : BLOCK_BYTES;
    return (struct blocks){selection->rows, bytes / row_bytes, allocated(malloc(bytes))};
}

size_t blocks_rows_at(const struct blocks *blocks, size_t first)
{
    size_t left = blocks->rows - first;
    return left < blocks->block_rows ? left : blocks->block_rows;
}
