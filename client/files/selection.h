/* Some rows of a variable, or of one of its slots, as an array. */
#ifndef FILES_SELECTION_H
#define FILES_SELECTION_H

#include "client/files/task.h"
#include "common/limits.h"

struct selection {
    paramd_variable *variable;
    const char *slot; /* NULL for the weights */
    bool nonnegative; /* that slot is */
    int64_t *ids;     /* NULL for all rows */
    int64_t shape[LIMIT_RANK];
    size_t rank;
    size_t rows, width; /* the same shape, as the library sees it */
};

/* Gives the shape to one that has its variable, slot and ids. */
bool selection_describe(struct selection *selection, const struct paramd_description *description,
                        struct error *error);

/* All rows of any variable, but none of a keyed one. There is nothing to close. */
bool selection_open_described(struct selection *selection, struct file_task *task,
                              const struct paramd_description *description, const char *slot,
                              struct error *error);

#endif
