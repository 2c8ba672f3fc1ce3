/* paramctl push: a .npy file, as the gradient of one step. */
#include "client/cli/ids.h"
#include "client/cli/npy_file.h"
#include "client/cli/parse.h"
#include "client/cli/selection_flags.h"
#include "client/cli/words.h"

static bool read_nonnegative(const struct invocation *call, const char *flag, double *number,
                             struct error *error)
{
    const char *text = flag_value(call, flag);
    return !text || (parse_numbers(text, number, 1) && *number >= 0) ||
           fail_usage(error, "--%s must be a number of at least 0, not '%s'", flag, text);
}

static bool read_flags(const struct invocation *call, struct paramd_push_item *item,
                       struct paramd_batch *batch, struct error *error)
{
    int wire = PARAMD_WIRE_AS_IS;
    if (!parse_choice(call, "wire", wire_words, &wire, error))
        return false;
    item->wire = (enum paramd_wire)wire;
    item->has_lr = flag_value(call, "lr") != NULL;
    return read_nonnegative(call, "lr", &item->lr, error) &&
           read_nonnegative(call, "clip-global-norm", &batch->clip_global_norm, error);
}

/* All at once, unlike put, since every push is a step. */
static bool read_gradient(struct npy_file *file, const struct selection *selection,
                          struct paramd_push_item *item, struct error *error)
{
    item->variable = selection->variable;
    if (selection->ids)
        item->rows = paramd_ids64(selection->ids, selection->rows);
    item->count = file->array.count;
    item->dtype = selection_arithmetic_dtype(selection);
    return npy_file_check_shape(file, selection->shape, selection->rank,
                                selection_whose_shape(selection), error) &&
           npy_file_read_all(file, item->dtype, &item->gradient, error);
}

/* Running it again would take a second step, so a person must know if there was a first. */
static bool apply(struct invocation *call, const struct paramd_batch *batch, struct error *error)
{
    if (succeeded(call, paramd_run(call->client, batch, &call->problem), error))
        return true;
    if (call->problem.outcome != PARAMD_NOT_APPLIED)
        error_append(error, "; some rows may have taken the step");
    return false;
}

static bool run_push(struct invocation *call, struct error *error)
{
    struct paramd_push_item item = {0};
    struct paramd_batch batch = {.pushes = &item, .push_count = 1};
    struct selection selection = {0};
    struct npy_file file = {0};
    bool ok = read_flags(call, &item, &batch, error) && selection_open(&selection, call, error) &&
              npy_file_open(&file, call->operands[1], error) &&
              read_gradient(&file, &selection, &item, error) && apply(call, &batch, error);
    if (ok)
        selection_report(&selection, item.dtype, call, "pushed to", "from");
    npy_file_close(&file);
    selection_close(&selection);
    return ok;
}

static const struct flag push_flags[] = {
    {"ids", "ID,...", "the rows that the file's rows are for; repeats are summed"},
    IDS_FROM_FLAG,
    {"lr", "X", "in place of the lr and its schedule, for this push alone"},
    {"clip-global-norm", "C", "scale the step down to a 2-norm of at most C (default 0, for off)"},
    {"wire", "DTYPE", "send it as_is (default), or rounded to float16 or bfloat16"},
    {NULL},
};

const struct command push_command = {
    .name = "push",
    .operands = "NAME FILE.npy",
    .min_operands = 2,
    .max_operands = 2,
    .flags = push_flags,
    .summary = "push a gradient from a .npy file",
    .details = "Takes one step of a variable's optimizer. The file holds the gradient, in the\n"
               "variable's shape, or with --ids one row for each id. One that is refused changes\n"
               "nothing. A keyed variable needs ids, which are its keys.\n",
    .examples = "  paramctl push w gradient.npy\n"
                "  paramctl push emb rows.npy --ids 7,0,42 --lr 0.1\n"
                "  paramctl push w gradient.npy --clip-global-norm 1 --wire bfloat16\n",
    .run = run_push,
};
