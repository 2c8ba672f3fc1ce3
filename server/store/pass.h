/* One pass over some rows of a variable: takes the locks, runs the kernels, splits large work. */
#ifndef STORE_PASS_H
#define STORE_PASS_H

#include "server/store/variable.h"

struct pass {
    struct variable *variable;

    /* With refs alone, those rows. With a run alone, its rows. With both, the run: the refs, which
     * lie in it, take their input, and its other rows take zeros. All rows are local. */
    struct row_ref *refs;
    size_t ref_count;
    bool has_run;
    uint64_t run_first, run_count;

    kernel_fn *update; /* may be NULL */
    bool is_push;      /* and not a direct write */
    const void *input;
    struct step step;
    double *step_squares; /* makes it a dry run */

    struct job source; /* to gather from after the update, if it has weights */
    void *output;
};

/* The update's job, but for its rows. */
struct job pass_update_job(const struct pass *pass);

/* Locks a row's stripe in the way that this pass needs. */
pthread_rwlock_t *pass_lock(const struct pass *pass, uint64_t row);

/* Puts the refs in the order that pass_run needs. False if memory has run out. */
bool pass_order_refs(struct pass *pass, struct arena *arena);

void pass_run(const struct pass *pass, struct workers *workers);

#endif
