/*
 * Edits: growing a variable, renaming one, or making new ones out of others or out of a checkpoint.
 * Each happens on all shards or on none, and holds up no push but for a moment.
 *
 * A client prepares the edit on every shard, which others cannot see. It then applies it on shard
 * 0, which decides it, and on the rest. Shard 0 ends it last, so it knows of every edit that is
 * half made. What is prepared lasts through a failover and a clean restart.
 *
 * The client holds a lease. Once that is over, anyone may ask shard 0 how the edit stands, and
 * finish or undo it. client/lib/api/edit.c has both parts.
 */
#ifndef SHARD_EDITS_H
#define SHARD_EDITS_H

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

/* All but the last of these need the gate and the editing mutex. */
bool shard_edit(struct shard *shard, const struct edit_request *request, struct edit_result *result,
                struct error *error);

/* An edit of that job, or with "" of any, that this shard has applied and has not ended; or 0. */
uint64_t shard_half_made_edit(struct shard *shard, const char *job);

/* Whether a renaming is about to take or give that name, or with NULL some name in that job. */
bool shard_is_renaming(struct shard *shard, const char *name, const char *job);

/* The abandoned edit with the next id above `after`, going round; or 0. */
uint64_t shard_abandoned_edit(struct shard *shard, uint64_t after);

/* A restore that is loading that edit's variables has heard from its client. */
void shard_keep_edit(struct shard *shard, uint64_t id, double seconds);

#endif
