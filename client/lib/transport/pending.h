/*
 * A client's unfinished calls. It gives each its sequence number, which a resend keeps, and wakes
 * the waiting threads when one is done. Every function here needs the engine's mutex.
 */
#ifndef LIB_PENDING_H
#define LIB_PENDING_H

#include <pthread.h>

#include "client/lib/transport/call.h"

struct pending_calls {
    TAILQ_HEAD(, call) calls, changes; /* the oldest first; all, and those that change something */
    bool awaits_change;                /* a message is waiting for the oldest of those to end */
    size_t count;
    size_t background_count;
    uint64_t last_sequence;
    uint64_t last_message_id;
    double next_timer;       /* no deadline or reconnection is due before this */
    pthread_cond_t progress; /* a call is done, or the polling thread has left */
};

void pending_init(struct pending_calls *pending);

/* Numbers a call and its messages, of which it has at least one. */
void pending_add(struct pending_calls *pending, struct call *call);

/* Gives a message that is about to join a queue a later id than all that are there. */
void pending_renumber(struct pending_calls *pending, struct message *message);

/* Takes the call's displaced messages out of it, for that list of new ones, which are so in turn.
 */
void pending_replace(struct pending_calls *pending, struct call *call, struct message *added);

/* Ends a message that is in no queue, and with the last its call. `error` is NULL for success. */
void pending_complete(struct pending_calls *pending, struct message *message,
                      const struct error *error);

/* The sequence number below which no change will be sent again. */
static inline uint64_t pending_oldest_change(const struct pending_calls *pending)
{
    const struct call *oldest = TAILQ_FIRST(&pending->changes);
    return oldest ? oldest->sequence : pending->last_sequence + 1;
}

/* Has the engine look at all deadlines and links no later than that. */
void pending_wake_by(struct pending_calls *pending, double time);

#endif
