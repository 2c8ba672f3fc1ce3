/*
 * What is wrong with this daemon now, for `paramctl doctor` and the metrics. Like the log, there is
 * one for the process, and any thread may use it.
 */
#ifndef SERVER_BASE_PROBLEMS_H
#define SERVER_BASE_PROBLEMS_H

#include "common/error.h"

enum check {
    CHECK_SAVE_FAILED,
    CHECK_SAVE_OLD,
    CHECK_DISK_LOW,
    CHECK_AFTER_SAVE_FAILED,
    CHECK_RELOAD_FAILED,
    CHECK_NOT_FINITE,
    CHECK_CERTIFICATE_EXPIRING,
    CHECK_REMOTE_FAILED,
    CHECK_REMOTE_BEHIND,
    CHECK_NO_STANDBY,
    CHECK_ETCD_DOWN,
    CHECK_DATA_DIR_NOT_SHARED,
    CHECK_SAVE_UNUSED,
    CHECK_NODE_MISCONFIGURED,
    CHECK_COUNT
};

extern const struct check_row {
    const char *name, *remedy;
} checks[CHECK_COUNT];

/* It stands until it is cleared. */
__attribute__((format(printf, 2, 3))) void problem_set(enum check check, const char *format, ...);
void problem_clear(enum check check);

/* Whether it stands. Its text is the message of `out`. */
bool problem_get(enum check check, struct error *out);

#endif
