/* Moves rows between a variable and a file through one buffer, a block at a time. */
#ifndef FILES_BLOCKS_H
#define FILES_BLOCKS_H

#include "client/files/mapped_file.h"
#include "client/files/replacement.h"
#include "client/files/selection.h"

/*
 * Appends the selection to the file, makes no rows, and adds to `not_finite` how many such values
 * it wrote. Here and below, progress counts the file's bytes.
 */
bool blocks_download(struct file_task *task, const struct selection *selection,
                     enum paramd_dtype dtype, struct replacement *file, uint64_t *not_finite,
                     struct error *error);

/* Assigns from an array within the file: all rows, or with `ids` a row for each. Those are int64,
 * and need not be aligned. `slot` is NULL for the weights, and otherwise a selection of one. */
bool blocks_upload(struct file_task *task, const paramd_variable *variable,
                   const struct selection *slot, const void *ids, const struct mapped_file *file,
                   const struct array *array, struct error *error);

#endif
