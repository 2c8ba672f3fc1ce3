/*
 * A call's replies that wait for the standbys. They go in order, in batches of their own, so that a
 * stream reads on meanwhile and no thread waits. If the log ends first, the call is cut: whether
 * the successor has those changes is then for its resend window to say.
 */
#ifndef RPC_OUTBOX_H
#define RPC_OUTBOX_H

#include "proto/grpc_setup.h"
#include "server/base/request_memory.h"
#include "server/replication/oplog.h"

/* Its owner sets the first three, and zeroes the rest. */
struct outbox {
    pthread_mutex_t mutex;
    grpc_call *call;
    struct request_memory *memory;

    struct completion sent;
    struct held_reply *first, *last;
    size_t count;
    bool is_sending, is_cut;
    struct completion *next; /* to run when it is empty */
};

/*
 * Takes over the reply, which is NULL for a call that sends its own at the end, and the
 * reservation. It waits for that life of the log, unless that is 0. False, with nothing taken, if
 * it can go at once.
 */
bool outbox_hold(struct outbox *outbox, struct oplog *log, uint64_t life, grpc_byte_buffer *reply,
                 struct reservation *reservation);

/* False if it has fewer than that many. Else `next` completes once it has none. */
bool outbox_defer(struct outbox *outbox, size_t count, struct completion *next);

#endif
