/* One pass over some rows of a variable: an update, a gather, or one and then the other. */
#ifndef STORE_PASS_H
#define STORE_PASS_H

#include "server/store/variable.h"

struct pass {
    struct variable *variable;

    /* With refs alone, those rows. With a run alone, its rows. With both, the run: the refs, which
     * lie in it, take their input, and its other rows take zeros. Refs name stored rows, and
     * the run counts in ordinals: see row_index.h. */
    struct row_ref *refs; /* the ith has position i, until the device prepares the pass */
    size_t ref_count;
    struct row_ref *spare_refs; /* if set, space for as many, to reorder them into */
    bool has_run;
    uint64_t run_first, run_count;

    /* Each is made if it has weights. They lack their rows and coefficients. Their input, output,
     * column arrays and step_squares are in the host's memory. */
    struct job update;
    struct job gather;
    enum kernel_id kernel; /* of the update */
    struct coefficients coefficients;

    bool locked;    /* the caller holds the variable's only lock, or nobody else has these rows */
    bool is_alone;  /* the CPU's: its refs are in no order, and it takes all stripes at once */
    bool unhurried; /* it leaves the helper threads to others */
};

static inline struct pass pass_over_all(struct variable *variable)
{
    return (struct pass){variable, .has_run = true, .run_count = variable->index.row_count};
}

/* Where the run's rows from its `position`th on are stored: up to `count`, if they are together. */
static inline struct row_span pass_span(const struct pass *pass, uint64_t position, uint64_t count)
{
    return row_index_span(&pass->variable->index, pass->run_first + position, count);
}

/* Whether some of its passes let nothing else touch a row meanwhile. */
bool variable_has_exclusive_passes(const struct variable *variable);

/* Whether its update draws random numbers, which need each row's id. */
bool pass_is_random(const struct pass *pass);

/* Locks a row's stripe in the way that this pass needs. */
pthread_rwlock_t *pass_lock(const struct pass *pass, uint64_t row);

/* Its effects and output are there once the batch has finished. */
void pass_start(struct batch *batch, const struct pass *pass);

/* Starts it, and finishes the batch. */
void pass_run(struct batch *batch, const struct pass *pass);

/* Prepares and runs it, in a batch of its own. */
bool pass_run_alone(struct device *device, struct pass *pass, struct arena *arena,
                    struct error *error);

/* Starts giving its rows their initial values, in every array. */
void pass_start_fill(struct batch *batch, struct pass pass);

/* The same for one array, other than the weights. */
void pass_start_fill_slot(struct batch *batch, struct pass pass, const struct array *array);

#endif
