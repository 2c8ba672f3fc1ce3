/* What other sections borrow from the workloads. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include "tests/bench/samples.h"
#include "tests/bench/worker.h"

extern const struct workload workloads[]; /* the five, and then one with no name */

struct workload workload_named(const char *name);

/* They need different names. */
void workloads_time_in_turns(paramd_client *client, const struct workload pair[2],
                             double median_us[2]);

/* `sparse` under another name: keyed, or of fixed size if `key` is NULL. */
struct workload sparse_workload(const char *name, key_fn *key);

enum { HOT_WORKERS = 8 };

/* 512 Zipf ids of 1,000 rows x 64, so that those workers meet on the same rows. */
struct workload hot_workload(const char *name, enum paramd_locking locking);

#endif
