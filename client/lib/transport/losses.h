/*
 * A client's record of shards that lost state, in a crash or a restore. It guarantees that the user
 * hears of each loss: calls fail from when one is found until a call has reported it. Every
 * function here needs the engine's mutex.
 */
#ifndef LIB_LOSSES_H
#define LIB_LOSSES_H

#include "client/lib/transport/call.h"
#include "common/limits.h"

struct losses {
    uint64_t found;
    uint64_t reported;
    uint32_t shard;     /* of the latest */
    struct error error; /* that tells of it */

    /* A restore gives all shards one incarnation, and is one loss: to the calls up to this one. */
    uint64_t latest_incarnation;
    uint64_t last_sequence_before;

    /* Restores of jobs that the user knows of, the oldest first. Shards refuse the rest by
     * themselves. */
    uint64_t heard[LIMIT_HEARD_RESTORES];
    uint64_t heard_after[LIMIT_HEARD_RESTORES]; /* calls up to that sequence number began unaware */
    size_t heard_count;
};

void losses_hear_of_job(struct losses *losses, uint64_t restore_id, uint64_t last_sequence);

/* How many of `heard` a call may claim. */
size_t losses_heard_by(const struct losses *losses, const struct call *call);

/* A shard has a new incarnation. `last_sequence` is that of the newest call so far. */
void losses_record(struct losses *losses, uint32_t shard, uint64_t incarnation,
                   uint64_t last_sequence, const struct error *error);

/* For a restore of its own, which is no news to this client and makes up for any earlier loss. */
void losses_expect(struct losses *losses, uint64_t incarnation, uint64_t last_sequence);

/* Whether a new call must fail, and whether one that waits for the latest loss's shard must. */
static inline bool losses_stop_new(const struct losses *losses, const struct call *call)
{
    return !call->ignores_losses && losses->reported < losses->found;
}

static inline bool losses_stop_queued(const struct losses *losses, const struct call *call)
{
    return !call->ignores_losses && call->sequence <= losses->last_sequence_before;
}

/* Makes a message that has left its queue name the lost shard, and gives the error to end it with.
 */
const struct error *losses_attach(const struct losses *losses, struct message *message);

/* The user has been given that call's error. */
void losses_mark_reported(struct losses *losses, const struct call *call, uint64_t last_sequence);

#endif
