/* An f32 variable without a store around it, in the memory that the daemon would give it. */
#ifndef BENCH_TABLE_H
#define BENCH_TABLE_H

#include "kernels/kernels.h"
#include "server/store/optimizer.h"

struct table {
    struct optimizer optimizer;
    uint64_t step;
    double carried;
    size_t rows;
    float *gradient; /* job.count rows, normal at first */
    struct job job;  /* a push of the first rows, unless the caller sets its refs */
};

/* Weights of zero, and the rule's default options. */
struct table table_new(enum rule_id rule, size_t rows, size_t width, size_t pushed_rows);
void table_free(struct table *table);

/* Takes one step, `repeats` times over, and returns the seconds of each. Call kernels_enter first.
 */
double table_push(struct table *table, const struct instruction_set *set, size_t repeats);

/* The same, but it calls kernels_enter itself, and aborts unless the weights moved. */
double table_checked_push(struct table *table, const struct instruction_set *set, size_t repeats);

#endif
