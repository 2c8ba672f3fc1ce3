/* The parts of the section `failover`. Each aborts if a push was lost or doubled. */
#ifndef BENCH_FAILOVER_H
#define BENCH_FAILOVER_H

#include <stddef.h>

#include "tests/bench/managed.h"
#include "tests/bench/worker.h"

struct failover_options {
    size_t faults, seconds, rounds, fill_mib;
    const char *release; /* its paramd; NULL to build the newest release */
};

/* failover_pauses.c */
void failover_kill(const struct failover_options *options);
void failover_freeze(const struct failover_options *options);
void failover_switchover(const struct failover_options *options);
void failover_restart(const struct failover_options *options);
void failover_saturated(const struct failover_options *options);

/* failover_costs.c */
void failover_cpu(const struct failover_options *options);
void failover_fill(const struct failover_options *options);
void failover_ordering(const struct failover_options *options);

/* Checks that the primary has counted each push once, and that any standby has the same bits. */
void failover_check(struct managed *cluster, struct worker *worker);

#endif
