/* paramctl put: a .npy file, into a variable's weights. */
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

static bool run_put(struct invocation *call, struct error *error)
{
    struct npy_file file;
    struct selection selection = {0};
    bool ok = npy_file_open(&file, call->operands[1], error) &&
              selection_open(&selection, call, error) && check_file(&file, &selection, error) &&
              blocks_upload(call, selection.variable, &file.mapped, &file.array, NULL, error);
    if (ok)
        selection_report(&selection, paramd_variable_dtype(selection.variable), call, "assigned",
                         "from");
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
