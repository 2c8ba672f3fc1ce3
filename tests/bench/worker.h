/* One worker's side of a workload: its variables, ids and buffers. A failure aborts. */
#ifndef BENCH_WORKER_H
#define BENCH_WORKER_H

#include <paramd.h>

struct workload {
    const char *name;
    size_t variables;
    size_t rows;
    size_t width;
    size_t ids; /* for each variable and step; 0 for a dense step */
    bool zipf;
    const char *rule;
    struct paramd_option options[2];
};

struct worker;

/* Creates the variables. worker_free drops them. */
struct worker *worker_new(paramd_client *client, const struct workload *workload);
void worker_free(struct worker *worker);

typedef void step_fn(struct worker *worker, size_t batch);

/* Pull, wait, push, wait. */
void step_in_two_calls(struct worker *worker, size_t batch);

/* Pushes this batch and pulls the next. */
void step_in_one_call(struct worker *worker, size_t batch);

/* Checks that every push so far was counted, and that `step` pulls weights and changes them. */
void worker_check(struct worker *worker, step_fn *step);

#endif
