/* What get, put and push are about: the first operand's variable, narrowed by --ids and --slot. */
#ifndef CLI_SELECTION_H
#define CLI_SELECTION_H

#include "client/cli/command.h"
#include "common/limits.h"

struct selection {
    paramd_variable *variable;
    const char *slot; /* NULL for the weights */
    int64_t *ids;     /* NULL for all rows */
    int64_t shape[LIMIT_RANK];
    size_t rank;
    size_t rows, width; /* the same shape, as the library sees it */
};

/* Connects too. Close it whatever the result. */
bool selection_open(struct selection *selection, struct invocation *call, struct error *error);
void selection_close(struct selection *selection);

/* All rows of any variable, but none of a keyed one, once connected. There is nothing to close. */
bool selection_open_described(struct selection *selection, struct invocation *call,
                              const struct paramd_description *description, const char *slot,
                              struct error *error);

/* For array_check_shape. */
const char *selection_whose_shape(const struct selection *selection);

/* That of the variable's gradients and slots. */
enum paramd_dtype selection_arithmetic_dtype(const struct selection *selection);

/* Says what was moved, and as which dtype. The second operand is the file. */
void selection_report(const struct selection *selection, enum paramd_dtype dtype,
                      struct invocation *call, const char *verb, const char *direction);

#endif
