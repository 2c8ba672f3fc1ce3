/* paramctl put: a .npy file, into a variable's weights or one of its slots. */
#include "client/cli/ids.h"
#include "client/cli/npy_file.h"
#include "client/cli/selection_flags.h"
#include "client/files/blocks.h"

static enum paramd_dtype stored_dtype(const struct selection *selection)
{
    return selection->slot ? selection_arithmetic_dtype(selection)
                           : paramd_variable_dtype(selection->variable);
}

static bool check_nonnegative(const struct npy_file *file, const char *slot, struct error *error)
{
    enum { TILE = 1024 };
    for (size_t done = 0, count = file->array.count; done < count; done += TILE) {
        double tile[TILE];
        size_t length = count - done < TILE ? count - done : TILE;
        if (!npy_file_read(file, done, length, PARAMD_FLOAT64, tile, error))
            return false;
        for (size_t i = 0; i < length; i++)
            if (tile[i] < 0)
                return fail(error, ERROR_INVALID,
                            "%s: the slot '%s' holds squares, but the value at offset %zu is %g",
                            file->mapped.path, slot, done + i, tile[i]);
    }
    return true;
}

/* All of it, before any is sent, so that a bad value in the last block changes nothing. */
static bool check_file(const struct npy_file *file, const struct selection *selection,
                       struct error *error)
{
    enum paramd_dtype dtype = stored_dtype(selection);
    return npy_file_check_shape(file, selection->shape, selection->rank,
                                selection_whose_shape(selection), error) &&
           npy_file_read(file, 0, file->array.count, dtype, NULL, error) &&
           (!selection->nonnegative || check_nonnegative(file, selection->slot, error));
}

static bool run_put(struct invocation *call, struct error *error)
{
    struct npy_file file;
    struct selection selection = {0};
    bool ok = npy_file_open(&file, call->operands[1], error) &&
              selection_open(&selection, call, error) && check_file(&file, &selection, error);
    struct file_task task = file_task_of(call);
    ok = ok && blocks_upload(&task, selection.variable, selection.slot ? &selection : NULL,
                             selection.ids, &file.mapped, &file.array, error);
    if (ok)
        selection_report(&selection, stored_dtype(&selection), call, "assigned", "from");
    selection_close(&selection);
    npy_file_close(&file);
    return ok;
}

static const struct flag put_flags[] = {
    {"ids", "ID,...", "the rows that the file's rows are for; of repeats the last wins"},
    IDS_FROM_FLAG,
    {"slot", "SLOT", "one of the optimizer's slots, in place of the weights"},
    {NULL},
};

const struct command put_command = {
    .name = "put",
    .operands = "NAME FILE.npy",
    .min_operands = 2,
    .max_operands = 2,
    .flags = put_flags,
    .summary = "assign a variable's weights from a .npy file",
    .details =
        "Assigns a variable's weights or one slot, and leaves the rest alone. The file holds\n"
        "finite float16, float32 or float64 values, in the variable's shape, or with --ids\n"
        "one row for each id. A file that is refused changes nothing. A keyed variable needs\n"
        "ids, and makes a row for each at once, whatever its admit_after.\n",
    .examples = "  paramctl put emb pretrained.npy\n"
                "  paramctl put users rows.npy --ids 7,-1,42\n"
                "  paramctl put emb exp_avg.npy --slot m\n",
    .run = run_put,
};
