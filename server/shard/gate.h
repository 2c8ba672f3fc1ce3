/* Whether a shard takes requests, and which life of its state they are for. */
#ifndef SHARD_GATE_H
#define SHARD_GATE_H

#include <pthread.h>
#include <stdint.h>

#include "common/error.h"

enum { HISTORY_BYTES = 400 };

enum gate_state { GATE_OPEN, GATE_LOADING, GATE_CLOSED_FOR_GOOD /* or until the next restore */ };

/* Every request holds the lock shared while it is handled, and may then read the rest. */
struct gate {
    pthread_rwlock_t lock;
    uint64_t incarnation;
    char history[HISTORY_BYTES];   /* how this incarnation began; empty if it began with nothing */
    _Atomic enum gate_state state; /* a glance at this needs no lock */
};

/* Open, with a new incarnation. */
void gate_init(struct gate *gate);

/* NULL if it is open. */
const char *gate_closed_reason(const struct gate *gate);

/* Returns once no request is running. Later ones wait until the same thread reopens it. */
void gate_shut(struct gate *gate);
void gate_reopen(struct gate *gate);

/* The same, but it is false if that would hold later requests up for longer than `seconds`. */
bool gate_try_shut(struct gate *gate, double seconds);

/* Returns once the requests that were running have ended, and holds later ones up only briefly. */
void gate_drain(struct gate *gate);

#endif
