/* What other sections borrow from the workloads. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include "tests/bench/worker.h"

/* `sparse` under another name: keyed, or of fixed size if `key` is NULL. */
struct workload sparse_workload(const char *name, key_fn *key);

#endif
