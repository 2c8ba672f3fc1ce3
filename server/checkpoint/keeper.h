/*
 * Runs a shard's checkpoint tasks, one at a time, on a thread of its own. A client leads each task
 * through its phases, and asks again until a phase is done, so no request waits for a disk.
 */
#ifndef CHECKPOINT_KEEPER_H
#define CHECKPOINT_KEEPER_H

#include "server/checkpoint/task.h"

struct keeper;

/* NULL if memory or threads have run out. */
struct keeper *keeper_new(struct task_context context);

/* Cancels any task, and runs no more. False if that leaves the variables half loaded. */
bool keeper_stop(struct keeper *keeper);

/* Stops it first, if need be. NULL is fine. */
void keeper_free(struct keeper *keeper);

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
};

/* Numbered as in paramd.proto. */
enum task_state { TASK_RUNNING, TASK_DONE, TASK_BUSY };

struct task_answer {
    enum task_state state;
    uint64_t done_bytes, total_bytes;
    char name[LIMIT_CHECKPOINT_NAME_BYTES + 1];
    char *output; /* from malloc, or NULL */
};

/* Fails with the phase's own error, once that is known. A request may be repeated. */
bool keeper_ask(struct keeper *keeper, const struct task_request *request,
                struct task_answer *answer, struct error *error);

bool keeper_list(const struct keeper *keeper, struct arena *arena, struct shelf_listing *listing,
                 struct error *error);

#endif
