/* What get and put share: rows that pass through one buffer, a block at a time. */
#ifndef CLI_BLOCKS_H
#define CLI_BLOCKS_H

#include "client/cli/selection.h"

struct blocks {
    size_t rows;
    size_t block_rows;
    void *buffer; /* for the caller to free */
};

struct blocks blocks_new(const struct selection *selection, enum paramd_dtype dtype);

/* How many rows the block from `first` on has: 0 after the last. */
size_t blocks_rows_at(const struct blocks *blocks, size_t first);

#endif
