/* What is counted of a variable for its metrics. Any thread may call any function. */
#ifndef STORE_STATS_H
#define STORE_STATS_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/values.h"

/* All zeros is a new one. */
struct variable_stats {
    _Atomic uint64_t refused_gradients;
    _Atomic uint64_t not_finite; /* values, when its rows were last all read */
    _Atomic uint64_t lock_waits, lock_wait_ns;

    /* One push is measured after each reading of the norm, so with no reader it costs nothing. */
    atomic_bool has_sampled;
    _Atomic uint64_t sampled_step;
    _Atomic double squares; /* of that step's chunks so far */
    atomic_bool has_norm;
    _Atomic double norm;
};

/* Takes one of the variable's locks. The clock is read only if that has to wait. */
void lock_counting_waits(struct variable_stats *stats, pthread_rwlock_t *lock, bool exclusively);

/* What one message has of a push's gradient, in the host's memory. */
struct gradient_chunk {
    uint64_t step;
    bool is_first, is_last;
    const void *values;
    size_t count;
    enum dtype dtype; /* float32 or float64 */
};

void stats_sample_gradient(struct variable_stats *stats, struct gradient_chunk chunk);

/* The 2-norm of the latest push that was measured, if any was. It has the next one measured. */
bool stats_take_norm(struct variable_stats *stats, double *norm);

#endif
