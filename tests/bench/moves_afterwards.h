/* Whether a move leaves a cluster slower than one that began at that size. */
#ifndef BENCH_MOVES_AFTERWARDS_H
#define BENCH_MOVES_AFTERWARDS_H

#include "tests/bench/managed.h"
#include "tests/bench/worker.h"

/* Medians over the rounds. */
struct afterwards {
    double moved_seconds, new_seconds; /* of a step */
    double slower_percent;
    double noise_percent; /* by which two new clusters differ */
};

/* `worker` runs the workload on `moved`, in turns with two new clusters of as many shards. */
struct afterwards time_afterwards(const struct managed *moved, unsigned shards,
                                  struct worker *worker, const struct workload *workload,
                                  size_t rounds);

#endif
