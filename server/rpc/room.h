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
    void (*wake)(struct berth *berth);
    size_t bytes; /* 0 once woken, if it has waited in vain */
    double asked;
    TAILQ_ENTRY(berth) queue;
};

struct room {
    uint64_t share_bytes;
    _Atomic uint64_t reply_bytes;
    _Atomic uint64_t waits; /* by replies, so far */
    atomic_uint streams;    /* that are open */

    pthread_mutex_t mutex;
    TAILQ_HEAD(, berth) waiting;
    _Atomic double next_look;

    pthread_cond_t work_done;
    uint64_t work_bytes;
};

void room_init(struct room *room, uint64_t bytes);

/* For an empty berth, and at most a share. If false, `wake` runs later, on any thread. */
bool room_take(struct room *room, struct berth *berth, size_t bytes);

/* Empties the berth, if it is not. */
void room_return(struct room *room, struct berth *berth);

/* Lets others pass a reply that is stuck, and ends waits that are too long. Call it often. */
void room_look(struct room *room);

/* Blocks, since work never waits for a client. It gives the bytes to end it with. */
size_t room_begin_work(struct room *room, size_t field_bytes, size_t payload_bytes);
void room_end_work(struct room *room, size_t bytes);

/* The largest payload that gRPC can hold, with its buffers' slack. */
uint64_t room_payload_limit(const struct room *room);

/* The bytes that one stream should have unanswered at most, so that all of them fit together. */
uint32_t room_window(const struct room *room);

#endif
