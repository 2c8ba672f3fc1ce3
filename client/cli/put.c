/* paramctl put: a .npy file, into a variable's weights. */
#include <stdlib.h>

#include "client/cli/blocks.h"
#include "client/cli/npy_file.h"

/* All of it, before any is sent, so that a bad value in the last block changes nothing. */
static bool check_file(const struct npy_file *file, const struct selection *selection,
                       struct error *error)
{
    enum paramd_dtype dtype = paramd_variable_dtype(selection->variable);
    return npy_file_check_shape(file, selection->shape, selection->rank, "the variable's", error) &&
           npy_file_read(file, 0, file->array.count, dtype, NULL, error);
}

static bool assign_rows(struct invocation *call, const struct npy_file *file,
                        const struct selection *selection, const struct blocks *blocks,
                        struct error *error)
{
    for (size_t first = 0, rows; (rows = blocks_rows_at(blocks, first)); first += rows) {
        struct paramd_write_item item = {
            .variable = selection->variable,
            .rows = paramd_range((int64_t)first, rows),
            .values = blocks->buffer,
            .count = rows * selection->width,
            .dtype = paramd_variable_dtype(selection->variable),
            .kind = PARAMD_ASSIGN,
        };
        if (npy_file_read(file, first * selection->width, item.count, item.dtype, blocks->buffer,
                          error) &&
            succeeded(call, paramd_write(call->client, &item, 1, &call->problem), error))
            continue;
        if (first)
            error_append(error, "; the first %zu rows had already been assigned", first);
        return false;
    }
    return true;
}

static bool assign_file(struct invocation *call, const struct npy_file *file,
                        const struct selection *selection, struct error *error)
{
    enum paramd_dtype dtype = paramd_variable_dtype(selection->variable);
    struct blocks blocks = blocks_new(selection, dtype);
    bool ok = assign_rows(call, file, selection, &blocks, error);
    if (ok)
        selection_report(selection, dtype, call, "assigned", "from");
    free(blocks.buffer);
    return ok;
}

static bool run_put(struct invocation *call, struct error *error)
{
    struct npy_file file;
    struct selection selection = {0};
    bool ok = npy_file_open(&file, call->operands[1], error) &&
              selection_open(&selection, call, error) && check_file(&file, &selection, error) &&
              assign_file(call, &file, &selection, error);
    selection_close(&selection);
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
               "finite float16, float32 or float64 values, in the variable's shape. One that is\n"
               "refused changes nothing.\n",
    .examples = "  paramctl put emb pretrained.npy\n",
    .run = run_put,
};
