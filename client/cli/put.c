/* paramctl put: a .npy file, into a variable's weights. */
#include <stdlib.h>

#include "client/cli/blocks.h"
#include "client/cli/npy_file.h"

/* All of it, before any is sent, so that a bad value in the last block changes nothing. */
static bool check_file(const struct npy_file *file, const struct blocks *blocks,
                       struct error *error)
{
    return npy_file_check_shape(file, blocks->shape, blocks->rank, error) &&
           npy_file_read(file, 0, file->array.count, blocks->dtype, NULL, error);
}

static bool assign_rows(struct invocation *call, const struct npy_file *file,
                        const struct blocks *blocks, struct error *error)
{
    for (size_t first = 0, rows; (rows = blocks_rows_at(blocks, first)); first += rows) {
        struct paramd_write_item item = {
            .variable = blocks->variable,
            .rows = paramd_range((int64_t)first, rows),
            .values = blocks->buffer,
            .count = rows * blocks->width,
            .dtype = (enum paramd_dtype)blocks->dtype,
            .kind = PARAMD_ASSIGN,
        };
        if (npy_file_read(file, first * blocks->width, item.count, blocks->dtype, blocks->buffer,
                          error) &&
            succeeded(call, paramd_write(call->client, &item, 1, &call->problem), error))
            continue;
        if (first)
            error_append(error, "; the first %zu rows had already been assigned", first);
        return false;
    }
    return true;
}

static bool run_put(struct invocation *call, struct error *error)
{
    struct npy_file file;
    struct blocks blocks = {0};
    bool ok = npy_file_open(&file, call->operands[1], error) && blocks_open(&blocks, call, error) &&
              check_file(&file, &blocks, error) && assign_rows(call, &file, &blocks, error);
    if (ok)
        blocks_report(&blocks, call, "assigned", "from");
    free(blocks.buffer);
    npy_file_close(&file);
    return ok;
}

const struct command put_command = {
    .name = "put",
    .operands = "NAME FILE.npy",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "assign a variable's weights from a .npy file",
    .details = "Assigns a variable's weights, and leaves its slots and step alone. The file holds\n"
               "finite float32 or float64 values, in the variable's shape. One that is refused\n"
               "changes nothing.\n",
    .examples = "  paramctl put emb pretrained.npy\n",
    .run = run_put,
};
