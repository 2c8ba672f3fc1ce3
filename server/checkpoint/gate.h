/* Whether a shard takes requests, and which life of its state they are for. */
#ifndef CHECKPOINT_GATE_H
#define CHECKPOINT_GATE_H

#include <pthread.h>
#include <stdint.h>

#include "proto/error.h"

enum { HISTORY_BYTES = 400 };

/* Every request holds the lock shared while it is handled, and may then read the rest. */
struct gate {
    pthread_rwlock_t lock;
    uint64_t incarnation;
    char history[HISTORY_BYTES]; /* how this incarnation began; empty if it began with nothing */
    const char *closed;          /* why, or NULL */
};

/* Open, with a new incarnation. */
void gate_init(struct gate *gate);

/* Returns once no request is running. */
void gate_close(struct gate *gate, const char *why);

/* The same, for good: later requests wait until the process exits. */
void gate_shut(struct gate *gate);

__attribute__((format(printf, 3, 4))) void gate_open(struct gate *gate, uint64_t incarnation,
                                                     const char *history, ...);

#endif
