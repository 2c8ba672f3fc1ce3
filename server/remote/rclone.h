/* Running rclone, which knows the stores and their credentials. Any thread may. */
#ifndef REMOTE_RCLONE_H
#define REMOTE_RCLONE_H

#include <stdatomic.h>

#include "server/checkpoint/files.h"

/* When to give up on a run. rclone does so itself if the store is silent for a minute. */
struct patience {
    const atomic_bool *cancelled; /* may be NULL */
    double deadline;              /* by clock_now; 0 for none */
};

/*
 * `words` end with NULL. Unless `output` is NULL, it gets what rclone printed, from malloc. The
 * error is ERROR_NOT_FOUND for a missing file or directory, and ERROR_UNSUPPORTED without rclone.
 */
bool rclone_run(const char *const *words, struct patience patience, char **output,
                struct error *error);

#define rclone(patience, error, ...) \
    rclone_run((const char *const[]){__VA_ARGS__, NULL}, patience, NULL, error)

/* A path under a remote's root, as rclone takes it. */
struct path rclone_path(const char *root, const char *path);

/* That rclone runs and knows that remote. It does not call the store. */
bool rclone_check(const char *root, struct error *error);

#endif
