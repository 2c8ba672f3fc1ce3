/*
 * Shows a client the replies in its ring, in order, each once the standbys have all that it saw. As
 * with outbox.h, the stream is cut if the log ends first.
 */
#ifndef RPC_RING_OUTBOX_H
#define RPC_RING_OUTBOX_H

#include "common/loan.h"
#include "proto/ring.h"
#include "server/replication/oplog.h"

/* Its owner sets the first three, and zeroes the rest. */
struct ring_outbox {
    pthread_mutex_t mutex;
    const struct rings *rings;
    struct loan *loan; /* of those two, which each reply that waits holds */

    struct held_records *first, *last;
    size_t count;
    atomic_bool is_cut;
};

/* All that has been written. It waits for that life of the log, unless that is 0. */
void ring_outbox_post(struct ring_outbox *outbox, struct oplog *log, uint64_t life);

/* Nothing more is shown, and both ends find the socket closed. For any thread. */
void ring_outbox_cut(struct ring_outbox *outbox);

#endif
