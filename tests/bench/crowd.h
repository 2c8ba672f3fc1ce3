/*
 * Workers that share a workload's variables. Each is this program run again, as real workers are
 * processes: threads would share one of gRPC's pollers.
 */
#ifndef BENCH_CROWD_H
#define BENCH_CROWD_H

#include "tests/bench/worker.h"

#define CROWD_FLAG "--crowd-member"

struct crowd;

/* Its first option is the only one. With `only_pushes`, a step has no pull. */
struct crowd *crowd_new(const char *address, const struct workload *workload, size_t size,
                        bool only_pushes);

/* `owner` made the variables, and now counts the crowd's steps as its own. */
void crowd_free(struct crowd *crowd, struct worker *owner);

/* Its first `count` members step until they are stopped. */
void crowd_start(struct crowd *crowd, size_t count);
void crowd_stop(struct crowd *crowd);

uint64_t crowd_steps(const struct crowd *crowd);
double crowd_steps_a_second(struct crowd *crowd, size_t count, double seconds);

/* In seconds, of any member between the last start and its stop. */
double crowd_longest_step(const struct crowd *crowd);

/* A member, which is run as `bench CROWD_FLAG DESCRIPTOR INDEX`. */
void crowd_member_main(const char *descriptor, const char *index);

#endif
