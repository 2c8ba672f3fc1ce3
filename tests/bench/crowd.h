/* Workers that share a workload's variables, each with a thread and a client of its own. */
#ifndef BENCH_CROWD_H
#define BENCH_CROWD_H

#include "tests/bench/worker.h"
#include "tests/support/cluster.h"

struct crowd;

/* `owner` has made the variables, and counts the crowd's steps as its own once that is freed. */
struct crowd *crowd_new(const struct test_cluster *cluster, struct worker *owner, size_t size);
void crowd_free(struct crowd *crowd);

/* Of the first `count` together. */
double crowd_steps_a_second(struct crowd *crowd, size_t count, double seconds);

#endif
