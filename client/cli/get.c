/* paramctl get: a variable's weights or a slot, into a .npy file. */
#include <stdlib.h>

#include "client/cli/blocks.h"
#include "client/cli/npy.h"
#include "client/cli/parse.h"
#include "client/cli/replacement.h"

struct download {
    int64_t *ids; /* NULL for all rows */
    size_t id_count;
    struct blocks blocks;
    struct replacement file;
};

static bool read_ids(const char *text, struct download *download, struct error *error)
{
    if (!text)
        return true;
    size_t capacity = strlen(text) + 1;
    download->ids = allocated(calloc(capacity, sizeof *download->ids));
    return parse_integers(text, ",", download->ids, capacity, &download->id_count) ||
           fail_usage(error, "--ids must be row numbers, as in 7,0,42, not '%s'", text);
}

static bool write_header(struct download *download, struct error *error)
{
    struct blocks *blocks = &download->blocks;
    if (download->ids) {
        blocks->shape[0] = (int64_t)download->id_count;
        blocks->rank = blocks->rank ? blocks->rank : 1;
    }
    char header[NPY_WRITTEN_HEADER_BYTES];
    size_t size = npy_write_header(blocks->dtype, blocks->shape, blocks->rank, header);
    return replacement_write(&download->file, header, size, error);
}

static bool write_rows(struct invocation *call, struct download *download, struct error *error)
{
    const struct blocks *blocks = &download->blocks;
    size_t first = 0;
    do { /* Even with no rows, so that a wrong slot is refused. */
        size_t rows = blocks_rows_at(blocks, first);
        struct paramd_pull_item item = {
            .variable = blocks->variable,
            .rows = download->ids ? paramd_ids64(download->ids + first, rows)
                                  : paramd_range((int64_t)first, rows),
            .values = blocks->buffer,
            .count = rows * blocks->width,
            .dtype = (enum paramd_dtype)blocks->dtype,
            .slot = flag_value(call, "slot"),
        };
        if (!succeeded(call, paramd_pull(call->client, &item, 1, &call->problem), error) ||
            !replacement_write(&download->file, item.values, item.count * dtype_size(blocks->dtype),
                               error))
            return false;
        first += rows;
    } while (blocks_rows_at(blocks, first));
    return true;
}

static bool run_get(struct invocation *call, struct error *error)
{
    struct download download = {0};
    bool ok = read_ids(flag_value(call, "ids"), &download, error) &&
              blocks_open(&download.blocks, call, error) &&
              replacement_open(&download.file, call->operands[1], error) &&
              write_header(&download, error) && write_rows(call, &download, error) &&
              replacement_commit(&download.file, error);
    if (ok)
        blocks_report(&download.blocks, call, "wrote", "to");
    replacement_close(&download.file);
    free(download.blocks.buffer);
    free(download.ids);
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
               "new one is whole. During training, rows may come from different steps.\n",
    .examples = "  paramctl get emb emb.npy\n"
                "  paramctl get emb m.npy --slot m --ids 7,0,42\n",
    .run = run_get,
};
