/* paramctl get: a variable's weights or a slot, into a .npy file. */
#include <stdlib.h>

#include "client/cli/blocks.h"
#include "client/cli/npy.h"
#include "client/cli/replacement.h"

struct download {
    struct selection selection;
    enum paramd_dtype dtype;
    struct blocks blocks;
    struct replacement file;
};

/* NumPy has no bfloat16, and float32 holds it exactly. */
static enum paramd_dtype file_dtype(const struct selection *selection)
{
    bool weights = !selection->slot || !selection->slot[0];
    if (weights && paramd_variable_dtype(selection->variable) == PARAMD_FLOAT16)
        return PARAMD_FLOAT16;
    return selection_arithmetic_dtype(selection);
}

static bool write_header(struct download *download, struct error *error)
{
    const struct selection *selection = &download->selection;
    char header[NPY_WRITTEN_HEADER_BYTES];
    size_t size = npy_write_header(download->dtype, selection->shape, selection->rank, header);
    return replacement_write(&download->file, header, size, error);
}

static bool write_rows(struct invocation *call, struct download *download, struct error *error)
{
    const struct selection *selection = &download->selection;
    size_t first = 0;
    do { /* Even with no rows, so that a wrong slot is refused. */
        size_t rows = blocks_rows_at(&download->blocks, first);
        struct paramd_pull_item item = {
            .variable = selection->variable,
            .rows = selection->ids ? paramd_ids64(selection->ids + first, rows)
                                   : paramd_range((int64_t)first, rows),
            .values = download->blocks.buffer,
            .count = rows * selection->width,
            .dtype = download->dtype,
            .slot = selection->slot,
        };
        size_t bytes = item.count * paramd_dtype_size(item.dtype);
        if (!succeeded(call, paramd_pull(call->client, &item, 1, &call->problem), error) ||
            !replacement_write(&download->file, item.values, bytes, error))
            return false;
        first += rows;
    } while (blocks_rows_at(&download->blocks, first));
    return true;
}

static bool write_file(struct invocation *call, struct download *download, struct error *error)
{
    download->dtype = file_dtype(&download->selection);
    download->blocks = blocks_new(&download->selection, download->dtype);
    bool ok = replacement_open(&download->file, call->operands[1], error) &&
              write_header(download, error) && write_rows(call, download, error) &&
              replacement_commit(&download->file, error);
    replacement_close(&download->file);
    free(download->blocks.buffer);
    return ok;
}

static bool run_get(struct invocation *call, struct error *error)
{
    struct download download = {0};
    bool ok =
        selection_open(&download.selection, call, error) && write_file(call, &download, error);
    if (ok)
        selection_report(&download.selection, download.dtype, call, "wrote", "to");
    selection_close(&download.selection);
    return ok;
}

static const struct flag get_flags[] = {
    {"slot", "SLOT", "one of the optimizer's slots, in place of the weights"},
    {"ids", "ID,...", "only these rows, in this order"},
    {NULL},
};

const struct command get_command = {
    .name = "get",
    .operands = "NAME FILE.npy",
    .min_operands = 2,
    .max_operands = 2,
    .flags = get_flags,
    .summary = "write a variable to a .npy file",
    .details = "Writes a variable to a file for numpy.load. An old file is replaced only once the\n"
               "new one is whole. During training, rows may come from different steps.\n"
               "bfloat16 weights, and the slots of any 16-bit variable, are written as float32.\n",
    .examples = "  paramctl get emb emb.npy\n"
                "  paramctl get emb m.npy --slot m --ids 7,0,42\n"
                "  paramctl get emb serving.npy --slot average\n",
    .run = run_get,
};
