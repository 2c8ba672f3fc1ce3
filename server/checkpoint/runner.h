/*
 * Runs a shard's checkpoint tasks, one at a time, on a thread of its own. A client leads each task
 * through its phases, and asks again until a phase is done, so no serving thread waits for a
 * phase.
 */
#ifndef CHECKPOINT_RUNNER_H
#define CHECKPOINT_RUNNER_H

#include "server/checkpoint/task.h"

struct checkpoint_runner;

/* NULL if memory or threads have run out. */
struct checkpoint_runner *runner_new(struct task_context context);

/* Cancels any task, and runs no more. False if that leaves the variables half loaded. */
bool runner_stop(struct checkpoint_runner *runner);

/* Stops it first, if need be. NULL is fine. */
void runner_free(struct checkpoint_runner *runner);

/* Whether it has a task. One whose client has fallen silent is ended, as for another client. */
bool runner_is_busy(struct checkpoint_runner *runner);

struct task_request {
    uint64_t id;
    enum phase phase;
    bool discards;  /* with PHASE_END */
    bool only_asks; /* how the latest phase is going */

    enum task_kind kind; /* these three are read by PHASE_BEGIN */
    const char *name;
    struct load_choice choice;

    const char *input;
    size_t input_bytes;
    uint64_t input_offset; /* of that piece, in the next phase's input */
    bool wants_output;

    const char *job; /* these two are read by PHASE_BEGIN too. It may be NULL */
    bool incremental;
};

/* Numbered as in paramd.proto. */
enum task_state { TASK_RUNNING, TASK_DONE, TASK_BUSY };

struct task_answer {
    enum task_state state;
    uint64_t done_bytes, total_bytes;
    char name[LIMIT_CHECKPOINT_NAME_BYTES + 1];
    char *output; /* from malloc, or NULL */
    struct manifest_warnings warnings;
};

/* Fails with the phase's own error, once that is known. A request may be repeated. */
bool runner_ask(struct checkpoint_runner *runner, const struct task_request *request,
                struct task_answer *answer, struct error *error);

#endif
