/*
 * The threads that serve streams in shared memory. gRPC's queue cannot wait for a socket of ours,
 * so these have a queue of their own. They start with the first such stream.
 */
#ifndef RPC_RING_POOL_H
#define RPC_RING_POOL_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "server/rpc/pollers.h"

/* A stream that sleeps in the middle of a long message, whose memory others may need. */
struct ring_stall {
    double since; /* its owner zeroes this when more of the message comes */
    bool is_listed;
    int socket;
    LIST_ENTRY(ring_stall) place;
};

struct ring_pool {
    unsigned thread_count;
    struct pollers *_Atomic pollers;
    int epoll, stop_event;
    atomic_uint idle_threads;

    pthread_mutex_t mutex;
    pthread_cond_t emptied;
    size_t stream_count;
    LIST_HEAD(, ring_stall) stalls;
    atomic_size_t stall_count;
};

void ring_pool_init(struct ring_pool *pool, unsigned thread_count);

/* Whether it has no stream by then. */
bool ring_pool_drain(struct ring_pool *pool, double deadline);

/* It must have none. */
void ring_pool_stop(struct ring_pool *pool);

/* Counts a stream, whose completion runs once its socket is readable. */
bool ring_pool_add(struct ring_pool *pool, int socket, struct completion *completion,
                   struct error *error);

/* Has it run once more: then, or `at_once`, after the streams that are waiting. */
void ring_pool_requeue(struct ring_pool *pool, int socket, struct completion *completion,
                       bool at_once);

/* It must not be queued. This closes the socket. */
void ring_pool_remove(struct ring_pool *pool, int socket);

/* Around that sleep. If it lasts, the socket is shut, and an honest client sends it all again. */
void ring_pool_begin_stall(struct ring_pool *pool, struct ring_stall *stall, int socket);
void ring_pool_end_stall(struct ring_pool *pool, struct ring_stall *stall);

/* Whether a stream is waiting for a thread. */
bool ring_pool_is_behind(struct ring_pool *pool);

#endif
