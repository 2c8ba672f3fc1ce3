#include "client/cli/selection_flags.h"

#include <stdlib.h>

#include "client/cli/description.h"
#include "client/cli/ids.h"
#include "client/cli/words.h"

static bool check_has_keys(const struct selection *selection, struct error *error)
{
    return selection->ids || !paramd_variable_keyed(selection->variable) ||
           fail(error, ERROR_INVALID,
                "variable '%s' is keyed, so its rows must be named with --ids or --ids-from; "
                "export and import move all rows with their keys",
                paramd_variable_name(selection->variable));
}

bool selection_open(struct selection *selection, struct invocation *call, struct error *error)
{
    *selection = (struct selection){.slot = flag_value(call, "slot")};
    struct paramd_description *description;
    if (!ids_read(call, &selection->ids, &selection->rows, error) ||
        !connect_to_variable(call, &selection->variable, error) ||
        !check_has_keys(selection, error) || !description_fetch(call, &description, error))
        return false;
    bool same = selection_describe(selection, description, error);
    paramd_free(description);
    return same;
}

void selection_close(struct selection *selection)
{
    free(selection->ids);
}

const char *selection_whose_shape(const struct selection *selection)
{
    return selection->ids ? "that of the rows in --ids" : "the variable's";
}

enum paramd_dtype selection_arithmetic_dtype(const struct selection *selection)
{
    bool wide = paramd_variable_dtype(selection->variable) == PARAMD_FLOAT64;
    return wide ? PARAMD_FLOAT64 : PARAMD_FLOAT32;
}

void selection_report(const struct selection *selection, enum paramd_dtype dtype,
                      struct invocation *call, const char *verb, const char *direction)
{
    const char *name = call->operands[0];
    struct phrase path = format_printable(call->operands[1]);
    if (call->json)
        json_object_update_new(call->json,
                               json_pack("{ss ss so ss}", "name", name, "file", path.text, "shape",
                                         shape_json(selection->shape, selection->rank), "dtype",
                                         dtype_words[dtype]));
    else
        printf("%s %s %s %s: %s %s\n", verb, format_shown(name).text, direction,
               format_shown(path.text).text, format_shape(selection->shape, selection->rank).text,
               dtype_words[dtype]);
}
