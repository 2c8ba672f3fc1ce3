/* Planning a request for rows: that checks all of it, and allocates all that it will need. */
#ifndef SHARD_PLAN_H
#define SHARD_PLAN_H

#include "server/shard/keys.h"
#include "server/shard/turns.h"
#include "server/store/update.h"

struct planned_item {
    const struct item *item;
    struct pass *pass; /* that of its update */
    const void *input;
    const char *slot;   /* that a write is for; NULL for the weights */
    size_t input_width; /* the variable's, or that slot's */
    uint64_t row_count; /* in the input or output, with repeats */
    struct id_groups repeats;
    bool merged;    /* the pass has one row for each of those groups */
    bool is_modest; /* a staged push's input is within BOUND_MODEST */
    bool has_output;
    size_t output_offset;
    void *gathered; /* for an output that must be expanded or narrowed first */

    struct key_lookup
        lookup; /* on a keyed variable. The pass leaves out the keys that get no row */
    struct initializer start; /* what those read as */
    char *admitted_input;     /* space for the input of the others */
};

struct plan {
    struct shard *shard;
    struct data_request *request;
    enum data_kind kind;
    bool repeat;       /* a write that has been applied, and now only reads */
    bool passes_limit; /* max_rows must not refuse it */
    bool in_pieces;    /* a push that can be split has no input yet */
    bool is_adopted;   /* it was staged before a shutdown, so a freeze does not refuse it */
    const struct open_step *open_step; /* the client's; NULL for an anonymous request */

    /* The rest is plan_request's. */
    struct update_set set;      /* with an update for each item that holds a reference */
    struct planned_item *items; /* beside those */
    struct key_lookups lookups;
    struct turns turns;
    size_t input_used;
    size_t output_bytes;
    size_t scratch_bytes;
};

static inline bool push_can_be_split(const struct variable *variable, bool has_ids)
{
    return !has_ids && !variable->definition.push_rules.whole_tensor;
}

/* Its updates lack only their steps. Whether or not it fails, the next two must follow in turn. */
bool plan_request(struct plan *plan, struct error *error);

/* Ends the batch, and lets go of its turns and of keyed variables' rows. */
void plan_unlock(struct plan *plan);

/* Gives back the references to the variables. */
void plan_release(struct plan *plan);

#endif
