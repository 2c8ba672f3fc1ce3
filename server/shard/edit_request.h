/* One phase of an edit, and the shard's answer. See edits.h. */
#ifndef SHARD_EDIT_REQUEST_H
#define SHARD_EDIT_REQUEST_H

#include "common/job.h"
#include "server/shard/variables.h"

/* These and the next two structs are as in paramd.proto. */
enum edit_phase { EDIT_PREPARE, EDIT_CONFIRM, EDIT_APPLY, EDIT_END, EDIT_DECIDE, EDIT_PHASE_COUNT };
enum edit_state { EDIT_DONE, EDIT_RUNNING, EDIT_BUSY, EDIT_UNDONE, EDIT_ENDED };

struct edit_request {
    uint64_t id;
    enum edit_phase phase;
    uint64_t client;
    const struct job_scope *scope; /* of its token, or NULL */
    double hold_seconds;

    enum edit_kind kind;
    const char *variable, *new_name;
    uint64_t rows;
    uint32_t count;
    const struct given_progress *progress; /* or NULL */

    uint64_t lease;
    bool is_saving; /* this shard has a task on a checkpoint, which no edit may split */
};

struct edit_result {
    enum edit_state state;
    const char *obstacle; /* or NULL */
    uint64_t abandoned_edit, digest, lease;
    struct progress progress;
};

#endif
