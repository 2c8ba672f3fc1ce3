/* Applying what has been decided for a variable's rows and progress. None of it can fail. */
#ifndef STORE_UPDATE_H
#define STORE_UPDATE_H

#include "kernels/projection.h"
#include "server/store/pass.h"

/* One item of a request, with all its numbers. */
struct update {
    struct pass pass; /* the rows, their input, and the coefficients */
    struct simplex simplex;
    const char *slot; /* that a write is for; NULL for the weights */
    bool settles;     /* that slot has decay pending, which must not reach the new values */

    uint64_t step;  /* of a push, or 0 */
    bool continues; /* an earlier chunk has counted that step */
    bool goes_on;   /* more chunks of that push are to come */
    uint64_t draw;  /* of a write that rounds at random, or 0 */
};

/* All items of one request. Their passes are prepared, and their keyed variables' rows held. */
struct update_set {
    struct batch *batch;
    struct update *updates;
    size_t count;
    const struct pass **together; /* their passes, if those may run in any order */
    void *scratch;                /* for each whole-tensor push in turn */
};

/* Runs the passes and finishes them. That is all for pulls and dry runs, which change nothing. */
void updates_run(const struct update_set *set);

/* For pushes and writes: counts their steps, runs them, and tells followers. */
void updates_apply(const struct update_set *set);

/* Whether it is a push that every shard counts. */
bool updates_step_all_shards(const struct update_set *set, const struct cluster_map *map);

/* For a pass that has to show the decay which the sign rules leave pending on idle rows. */
struct coefficients pending_decay(const struct progress *progress);

/* Over a keyed variable's rows too, with the free ones among them. No key may come meanwhile. */
struct pass pass_over_stored(struct variable *variable);

/* Stores that decay in every row, whose age becomes its step. */
void settle_decay(struct batch *batch, struct variable *variable, struct coefficients decay);

/* Whether that decay must be stored before the options become `changed`. */
bool options_need_settling(const struct variable *variable, const struct optimizer *changed);

/*
 * It needs the progress mutex. If they need settling, it also needs a batch, and a keyed variable's
 * rows_lock exclusively.
 */
void options_apply(struct batch *batch, struct variable *variable, const struct optimizer *changed,
                   uint64_t revision);

/* For a variable that takes no pushes yet, or none meanwhile. */
void progress_replace(struct variable *variable, const struct progress *progress);

#endif
