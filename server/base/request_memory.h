/*
 * The memory of requests in flight, in equal shares: what gRPC has received, the working copies of
 * that and the rings of clients on this host, replies that have not been sent, and staged
 * gradients. Any thread may call any function.
 */
#ifndef SERVER_BASE_REQUEST_MEMORY_H
#define SERVER_BASE_REQUEST_MEMORY_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "common/limits.h"

/* One call's part of the replies' share. */
struct reservation {
    void (*wake)(struct reservation *reservation);
    size_t bytes; /* 0 once woken, if it has waited in vain */
    double asked;
    TAILQ_ENTRY(reservation) queue;
};

struct request_memory {
    uint64_t share_bytes;
    _Atomic uint64_t reply_bytes;
    _Atomic uint64_t waits; /* by replies, so far */
    atomic_uint streams;    /* that are open */

    pthread_mutex_t mutex;
    TAILQ_HEAD(, reservation) waiting;
    _Atomic double next_look;

    pthread_cond_t work_done;
    uint64_t work_bytes;
    _Atomic uint64_t ring_bytes, joined_bytes; /* work has only what these leave of its share */
};

void request_memory_init(struct request_memory *memory, uint64_t bytes);

/* For an empty reservation, and at most a share. If false, `wake` runs later, on any thread. */
bool request_memory_reserve(struct request_memory *memory, struct reservation *reservation,
                            size_t bytes);

/* Empties the reservation, if it is not. */
void request_memory_release(struct request_memory *memory, struct reservation *reservation);

/* Lets others pass a reply that is stuck, and ends waits that are too long. Call it often. */
void request_memory_review(struct request_memory *memory);

/* Blocks, since work never waits for a client. It gives the bytes to end it with. */
size_t request_memory_begin_work(struct request_memory *memory, size_t field_bytes,
                                 size_t payload_bytes);
void request_memory_end_work(struct request_memory *memory, size_t bytes);

/* Rings may take half of the share. Neither waits, and subtracting gives the bytes back. */
uint64_t request_memory_left_for_rings(const struct request_memory *memory);
bool request_memory_claim_rings(struct request_memory *memory, size_t bytes);

/* The same for a message that is too long for a ring, and comes in parts. */
bool request_memory_claim_joined(struct request_memory *memory, size_t bytes);

/* The largest payload that gRPC can hold, with its buffers' slack. */
uint64_t request_memory_payload_limit(const struct request_memory *memory);

/* The bytes that one stream should have unanswered at most, so that all of them fit together. */
uint32_t request_memory_window(const struct request_memory *memory);

#endif
