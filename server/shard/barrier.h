/*
 * Holds clients' requests back, without a thread, while the shards switch to another map or a move
 * falls behind. Any thread may call any function.
 */
#ifndef SHARD_BARRIER_H
#define SHARD_BARRIER_H

#include <stdatomic.h>

#include "server/groups/coordinator.h"
#include "server/shard/request.h"

/* A client whose calls pass, up to that one. */
struct admitted_client {
    uint64_t client, sequence;
};

struct barrier {
    atomic_bool is_raised, is_congested;
    pthread_mutex_t mutex; /* guards the rest, and changes of those */
    struct admitted_client *admitted;
    size_t admitted_count;
    struct waiter *waiters;
};

/* It takes over the list, which is from malloc and in the order of the clients, or is NULL. */
void barrier_raise(struct barrier *barrier, struct admitted_client *admitted, size_t count);
void barrier_lower(struct barrier *barrier);

/* While it is congested, nothing passes. */
void barrier_set_congested(struct barrier *barrier, bool is_congested);

/* If so, the waiter is woken when that may have changed. */
bool barrier_holds(struct barrier *barrier, const struct origin *origin, struct waiter *waiter);

#endif
