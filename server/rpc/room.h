/*
 * The memory of requests in flight, in equal shares: what gRPC has received, the working copies of
 * that, replies that have not been sent, and staged gradients. Any thread may call any function.
 */
#ifndef RPC_ROOM_H
#define RPC_ROOM_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

enum { ROOM_SHARES = 4 };

/* One call's part of the replies' share. */
struct berth {
    void (*granted)(struct berth *berth);
    size_t bytes;
    TAILQ_ENTRY(berth) queue;
};

struct room {
    uint64_t share_bytes;
    _Atomic uint64_t reply_bytes;
    _Atomic uint64_t waits; /* by replies, so far */
    atomic_uint streams;    /* that are open */

    pthread_mutex_t mutex;
    TAILQ_HEAD(, berth) waiting;
};

void room_init(struct room *room, uint64_t bytes);

/* For an empty berth, and at most a share. If false, `granted` runs later, on any thread. */
bool room_take(struct room *room, struct berth *berth, size_t bytes);

/* Empties the berth, if it is not. */
void room_return(struct room *room, struct berth *berth);

/* The bytes that one stream should have unanswered at most, so that all of them fit together. */
uint32_t room_window(const struct room *room);

#endif
