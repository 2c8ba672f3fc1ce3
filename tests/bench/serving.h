/*
 * A serving process, with a replica of a `sparse` variable whose keys, if any, are random_key's. It
 * is this program run again, since a forked child cannot connect. A failure on either side aborts.
 */
#ifndef BENCH_SERVING_H
#define BENCH_SERVING_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "tests/bench/samples.h"

#define SERVING_FLAG "--serving-process"

enum { SERVING_INTERVAL_MS = 100 };

enum serving_task {
    SERVING_TIME_LAG,     /* writes markers to a row, and watches for them in the replica */
    SERVING_TIME_LOOKUPS, /* on one thread */
    SERVING_CHECK         /* that the replica comes to equal the shard, once training has stopped */
};

/* Each task fills in its own members. */
struct serving_result {
    struct summary lag;
    struct summary age;
    double rounds_a_second;
    double batched_rows_a_second; /* in the workload's batches */
    double single_rows_a_second;
};

struct serving {
    pid_t pid;
    int socket;
};

/* Returns once the replica is whole. Until it is given a task, it only keeps that current. */
struct serving serving_start(const char *address, const char *variable);
void serving_stop(struct serving serving);

/* Starts a task. Nothing else may change the row `marker_id`. */
void serving_ask(struct serving serving, enum serving_task task, int64_t marker_id);
bool serving_is_done(struct serving serving);
struct serving_result serving_wait(struct serving serving);

/* The process itself, which is run as `bench SERVING_FLAG ADDRESS VARIABLE`. */
void serving_main(const char *address, const char *variable);

#endif
