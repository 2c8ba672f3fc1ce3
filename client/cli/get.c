/* paramctl get: a variable's weights or a slot, into a .npy file. */
#include "client/cli/ids.h"
#include "client/cli/interruption.h"
#include "client/cli/not_finite.h"
#include "client/cli/npy.h"
#include "client/cli/selection_flags.h"
#include "client/files/blocks.h"

/* NumPy has no bfloat16, and float32 holds it exactly. */
static enum paramd_dtype file_dtype(const struct selection *selection)
{
    bool weights = !selection->slot || !selection->slot[0];
    if (weights && paramd_variable_dtype(selection->variable) == PARAMD_FLOAT16)
        return PARAMD_FLOAT16;
    return selection_arithmetic_dtype(selection);
}

static bool write_file(struct invocation *call, const struct selection *selection,
                       enum paramd_dtype dtype, struct error *error)
{
    char header[NPY_WRITTEN_HEADER_BYTES];
    size_t size = npy_write_header(dtype, selection->shape, selection->rank, header);
    struct replacement file;
    uint64_t not_finite = 0;
    struct file_task task = file_task_of(call);
    interruption_catch(); /* so that no temporary file is left */
    bool ok = replacement_open(&file, call->operands[1], error) &&
              replacement_write(&file, header, size, error) &&
              blocks_download(&task, selection, dtype, &file, &not_finite, error) &&
              replacement_commit(&file, error);
    replacement_close(&file);
    if (!ok)
        return false;
    selection_report(selection, dtype, call, "wrote", "to");
    if (call->json && not_finite)
        json_object_set_new(call->json, "not_finite", json_integer((json_int_t)not_finite));
    not_finite_warn(call->operands[0], selection->slot, not_finite);
    return true;
}

static bool run_get(struct invocation *call, struct error *error)
{
    struct selection selection;
    bool ok = selection_open(&selection, call, error) &&
              write_file(call, &selection, file_dtype(&selection), error);
    selection_close(&selection);
    return ok;
}

static const struct flag get_flags[] = {
    {"slot", "SLOT", "one of the optimizer's slots, in place of the weights"},
    {"ids", "ID,...", "only these rows, in this order"},
    IDS_FROM_FLAG,
    {NULL},
};

const struct command get_command = {
    .name = "get",
    .operands = "NAME FILE.npy",
    .min_operands = 2,
    .max_operands = 2,
    .flags = get_flags,
    .summary = "write a variable to a .npy file",
    .details =
        "Writes a variable to a file for numpy.load. An old file is replaced only once the\n"
        "new one is whole. During training, rows may come from different steps.\n"
        "bfloat16 weights, and the slots of any 16-bit variable, are written as float32.\n"
        "A keyed variable needs ids. A key with no row gives its initial value, and gets none.\n",
    .examples = "  paramctl get emb emb.npy\n"
                "  paramctl get emb m.npy --slot m --ids 7,0,42\n"
                "  paramctl get emb serving.npy --slot average\n",
    .run = run_get,
};
