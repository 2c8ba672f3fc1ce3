/* One worker's side of a workload: its variables, ids and buffers. A failure aborts. */
#ifndef BENCH_WORKER_H
#define BENCH_WORKER_H

#include <paramd.h>

#include "tests/bench/inputs.h"

struct workload {
    const char *name;
    size_t variables;
    size_t rows;
    size_t width;
    size_t ids; /* for each variable and step; 0 for a dense step */
    bool zipf;
    const char *rule;
    struct paramd_option options[2];
    key_fn *key; /* if set, the variables are keyed, and this gives the key of each row */
    enum paramd_locking locking;
};

/* Its ID_BATCHES batches, as a new worker has them. The caller frees them. */
int64_t *workload_ids(const struct workload *workload);

struct worker;

/* Creates the variables, and all the rows of keyed ones. worker_free drops them. */
struct worker *worker_new(paramd_client *client, const struct workload *workload);
void worker_free(struct worker *worker);

/* For worker_check: other workers have taken these steps on its variables. */
void worker_count_others(struct worker *worker, uint64_t steps);

const char *worker_variable_name(const struct worker *worker, size_t index);

/* The id of a row that exists, and that no step names. */
int64_t worker_spare_id(const struct worker *worker);

/* Fills all the batches with keys that have no rows yet. Each must be used before worker_check. */
void worker_renew_keys(struct worker *worker);

typedef void step_fn(struct worker *worker, size_t batch);

void worker_pull(struct worker *worker, size_t batch);
void worker_push(struct worker *worker, size_t batch);

/* Pull, wait, push, wait. */
void step_in_two_calls(struct worker *worker, size_t batch);

/* Steps through every batch, so that no row's slots are first touched while a clock runs. */
void worker_warm_up(struct worker *worker);

/* Pushes this batch and pulls the next. */
void step_in_one_call(struct worker *worker, size_t batch);

/*
 * Checks that every push so far was counted, that every key has one row, and that `step` pulls
 * weights and changes them.
 */
void worker_check(struct worker *worker, step_fn *step);

#endif
