/* What get and put share: a variable whose rows pass through one buffer, a block at a time. */
#ifndef CLI_BLOCKS_H
#define CLI_BLOCKS_H

#include "client/cli/command.h"
#include "proto/limits.h"
#include "proto/values.h"

struct blocks {
    paramd_variable *variable;
    enum dtype dtype;
    int64_t shape[LIMIT_RANK]; /* of what is moved */
    size_t rank;
    size_t width;
    size_t block_rows;
    void *buffer; /* for the caller to free */
};

/* Connects, and opens the variable that the first operand names. */
bool blocks_open(struct blocks *blocks, struct invocation *call, struct error *error);

/* How many rows the block from `first` on has: 0 after the last. */
size_t blocks_rows_at(const struct blocks *blocks, size_t first);

/* Says what was moved. The second operand is the file. */
void blocks_report(const struct blocks *blocks, struct invocation *call, const char *verb,
                   const char *direction);

#endif
