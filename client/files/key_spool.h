/*
 * The keys of variables, in ascending order and once each, in a nameless temporary file so that
 * they may be more than memory holds. A scan alone can repeat a key that was deleted and made
 * again.
 */
#ifndef FILES_KEY_SPOOL_H
#define FILES_KEY_SPOOL_H

#include <stdio.h>

#include "client/files/task.h"

/* Starts as zeros, but for `beside`. */
struct key_spool {
    const char *beside; /* a path whose directory is to have the file; NULL for TMPDIR */
    FILE *file;         /* NULL until the first scan */
    uint64_t count;     /* of the keys in it */
};

/* Some consecutive keys of a spool. */
struct key_list {
    uint64_t first, count;
};

bool key_spool_scan(struct key_spool *spool, struct file_task *task,
                    const paramd_variable *variable, struct key_list *list, struct error *error);

/* Moves *count keys, at most `capacity`, off the front of the list. */
bool key_spool_take(const struct key_spool *spool, struct key_list *list, int64_t *keys,
                    size_t capacity, size_t *count, struct error *error);

void key_spool_close(struct key_spool *spool);

#endif
