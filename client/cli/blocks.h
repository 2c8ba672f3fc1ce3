/* Moves rows between a variable and a file through one buffer, a block at a time. */
#ifndef CLI_BLOCKS_H
#define CLI_BLOCKS_H

#include "client/cli/mapped_file.h"
#include "client/cli/progress.h"
#include "client/cli/replacement.h"
#include "client/cli/selection.h"

/*
 * Appends the selection to the file, makes no rows, and adds to `not_finite` how many such values
 * it wrote. Here and below, `progress` may be NULL, and counts the file's bytes.
 */
bool blocks_download(struct invocation *call, const struct selection *selection,
                     enum paramd_dtype dtype, struct replacement *file, struct progress *progress,
                     uint64_t *not_finite, struct error *error);

/* On standard error, unless there were none. */
void blocks_warn_not_finite(const struct selection *selection, uint64_t count);

/* Assigns weights from an array within the file: all of them, or with `ids` a row for each. Those
 * are int64, and need not be aligned. */
bool blocks_upload(struct invocation *call, const paramd_variable *variable, const void *ids,
                   const struct mapped_file *file, const struct npy_array *array,
                   struct progress *progress, struct error *error);

#endif
