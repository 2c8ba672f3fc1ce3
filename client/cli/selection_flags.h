/* What get, put and push are about: the first operand's variable, narrowed by --ids and --slot. */
#ifndef CLI_SELECTION_FLAGS_H
#define CLI_SELECTION_FLAGS_H

#include "client/cli/command.h"
#include "client/files/selection.h"

/* Connects too. Close it whatever the result. */
bool selection_open(struct selection *selection, struct invocation *call, struct error *error);
void selection_close(struct selection *selection);

/* For array_check_shape. */
const char *selection_whose_shape(const struct selection *selection);

/* That of the variable's gradients and slots. */
enum paramd_dtype selection_arithmetic_dtype(const struct selection *selection);

/* Says what was moved, and as which dtype. The second operand is the file. */
void selection_report(const struct selection *selection, enum paramd_dtype dtype,
                      struct invocation *call, const char *verb, const char *direction);

#endif
