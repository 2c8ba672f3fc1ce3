#include "client/cli/selection.h"

#include <stdlib.h>

#include "client/cli/description.h"
#include "client/cli/ids.h"
#include "client/cli/words.h"

/* The shape and the handle come from two calls, and the buffers must suit both. */
static bool check_same_variable(const paramd_variable *variable,
                                const struct paramd_definition *definition, struct error *error)
{
    uint64_t rows = definition->rank ? (uint64_t)definition->shape[0] : 1, width = 1;
    for (size_t axis = 1; axis < definition->rank; axis++)
        width *= (uint64_t)definition->shape[axis];
    bool same_rows = paramd_variable_keyed(variable) ? rows == (uint64_t)PARAMD_KEYED
                                                     : rows == paramd_variable_rows(variable);
    return (same_rows && width == paramd_variable_width(variable)) ||
           fail(error, ERROR_CONFLICT, "variable '%s' was replaced just now; try again",
                paramd_variable_name(variable));
}

/* An unknown slot is left for the pull to refuse, which lists those that exist. */
static size_t selected_width(const struct selection *selection,
                             const struct paramd_description *description)
{
    for (size_t i = 0; selection->slot && i < description->slot_count; i++)
        if (strcmp(description->slots[i], selection->slot) == 0)
            return description->slot_widths[i];
    return paramd_variable_width(selection->variable);
}

static bool take_description(struct selection *selection,
                             const struct paramd_description *description, struct error *error)
{
    const struct paramd_definition *definition = description->definition;
    for (; selection->rank < definition->rank && selection->rank < LIMIT_RANK; selection->rank++)
        selection->shape[selection->rank] = definition->shape[selection->rank];
    selection->width = selected_width(selection, description);
    bool one_value_a_row = selection->width != paramd_variable_width(selection->variable);
    if (one_value_a_row || (selection->ids && !selection->rank))
        selection->rank = 1;
    if (!selection->ids)
        selection->rows = paramd_variable_rows(selection->variable);
    selection->shape[0] = (int64_t)selection->rows;
    return check_same_variable(selection->variable, definition, error);
}

bool selection_open_described(struct selection *selection, struct invocation *call,
                              const struct paramd_description *description, const char *slot,
                              struct error *error)
{
    *selection = (struct selection){.slot = slot};
    const char *name = description->definition->name;
    return succeeded(call, paramd_open(call->client, name, &selection->variable, &call->problem),
                     error) &&
           take_description(selection, description, error);
}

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
    bool same = take_description(selection, description, error);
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
