/*
 * The soak's workers: a process for each column of the ledger, which pushes at a gentle pace. Most
 * wait out any fault, so their counts are exact. The others give up soon, as a hurried job would.
 */
#ifndef SOAK_WORKERS_H
#define SOAK_WORKERS_H

#include "tests/soak/ledger.h"
#include "tests/support/cluster.h"

enum { WORKER_COUNT = LEDGER_COLUMNS, PATIENT_SECONDS = 120 };

struct workers {
    pid_t pid[WORKER_COUNT];
    _Atomic unsigned failed; /* a worker says why on standard error, and stops */
    _Atomic unsigned lost_state;
    _Atomic unsigned joined;
    _Atomic bool stopping;
};

/* Call it before any thread starts. They wait for the shards. */
struct workers *workers_fork(const struct test_cluster *cluster, struct ledger *ledger,
                             unsigned seed);
void workers_await(const struct workers *workers);

/* Each ends with a patient push to every variable. One that has crashed then counts as failed. */
void workers_stop(struct workers *workers);

#endif
