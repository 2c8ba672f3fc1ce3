/*
 * What moving rows between files and variables needs from its caller. This directory is built on
 * the public API alone, and serves both libparamd's export and import and paramctl's commands.
 */
#ifndef FILES_TASK_H
#define FILES_TASK_H

#include <errno.h>
#include <paramd.h>
#include <string.h>

#include "common/error.h"

#define fail_file(error, verb, path) \
    fail(error, ERROR_FILE, "cannot %s %s: %s", verb, path, strerror(errno))

struct file_task {
    paramd_client *client;
    bool (*interrupted)(void *context); /* it and `progress` may be NULL */
    void *interrupted_context;
    void (*progress)(void *context, const char *phase, uint64_t done_bytes, uint64_t total_bytes);
    void *progress_context;

    struct paramd_error problem; /* for the library to fill in */
    const char *phase;
    uint64_t done_bytes, total_bytes;
};

/* Whether a library call that was given &task->problem succeeded. */
bool task_succeeded(const struct file_task *task, enum paramd_code code, struct error *error);

/* Fails if the user has interrupted. For between calls, since a quick one never asks. */
bool task_goes_on(const struct file_task *task, struct error *error);

void task_begin_phase(struct file_task *task, const char *phase, uint64_t total_bytes);
void task_advance(struct file_task *task, uint64_t bytes);

#endif
