/* paramctl put: a .npy file, into a variable's weights. */
#include "client/cli/ids.h"
#include "client/cli/npy_file.h"
#include "client/cli/selection_flags.h"
#include "client/files/blocks.h"

/* All of it, before any is sent, so that a bad value in the last block changes nothing. */
static bool check_file(const struct npy_file *file, const struct selection *selection,
                       struct error *error)
{
    enum paramd_dtype dtype = paramd_variable_dtype(selection->variable);
    return npy_file_check_shape(file, selection->shape, selection->rank,
                                selection_whose_shape(selection), error) &&
           npy_file_read(file, 0, file->array.count, dtype, NULL, error);
}

static bool run_put(struct invocation *call, struct error *error)
{
    struct npy_file file;
    struct selection selection = {0};
    bool ok = npy_file_open(&file, call->operands[1], error) &&
              selection_open(&selection, call, error) && check_file(&file, &selection, error);
    struct file_task task = file_task_of(call);
    ok = ok &&
         blocks_upload(&task, selection.variable, selection.ids, &file.mapped, &file.array, error);
    if (ok)
        selection_report(&selection, paramd_variable_dtype(selection.variable), call, "assigned",
                         "from");
    selection_close(&selection);
    npy_file_close(&file);
    return ok;
}

static const struct flag put_flags[] = {
    {"ids", "ID,...", "the rows that the file's rows are for; of repeats the last wins"},
    IDS_FROM_FLAG,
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
        "Assigns a variable's weights, and leaves its slots and step alone. The file holds\n"
        "finite float16, float32 or float64 values, in the variable's shape, or with --ids\n"
        "one row for each id. A file that is refused changes nothing. A keyed variable needs\n"
        "ids, and makes a row for each at once, whatever its admit_after.\n",
    .examples = "  paramctl put emb pretrained.npy\n"
                "  paramctl put users rows.npy --ids 7,-1,42\n",
    .run = run_put,
};
