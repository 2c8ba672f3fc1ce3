#include "client/files/selection.h"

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

bool selection_describe(struct selection *selection, const struct paramd_description *description,
                        struct error *error)
{
    const struct paramd_definition *definition = description->definition;
    for (; selection->rank < definition->rank && selection->rank < LIMIT_RANK; selection->rank++)
        selection->shape[selection->rank] = definition->shape[selection->rank];
    selection->width = selected_width(selection, description);
    for (size_t i = 0; selection->slot && i < description->slot_count; i++)
        if (strcmp(description->slots[i], selection->slot) == 0)
            selection->nonnegative = description->slot_nonnegative[i];
    bool one_value_a_row = selection->width != paramd_variable_width(selection->variable);
    if (one_value_a_row || (selection->ids && !selection->rank))
        selection->rank = 1;
    if (!selection->ids)
        selection->rows = paramd_variable_rows(selection->variable);
    selection->shape[0] = (int64_t)selection->rows;
    return check_same_variable(selection->variable, definition, error);
}

bool selection_open_described(struct selection *selection, struct file_task *task,
                              const struct paramd_description *description, const char *slot,
                              struct error *error)
{
    *selection = (struct selection){.slot = slot};
    const char *name = description->definition->name;
    return task_succeeded(task,
                          paramd_open(task->client, name, &selection->variable, &task->problem),
                          error) &&
           selection_describe(selection, description, error);
}
