/* Planning a pull, push or write: that checks all of it, and allocates all that it will need. */
#ifndef STORE_PLAN_H
#define STORE_PLAN_H

#include "server/store/keyed/resolve.h"
#include "server/store/pass.h"

enum verb { VERB_PULL, VERB_PUSH, VERB_MEASURE, VERB_WRITE };

struct planned_item {
    const struct item *item;
    struct pass pass;
    const void *input;
    uint64_t row_count; /* in the input or output, with repeats */
    struct id_groups repeats;
    bool merged; /* the pass has one row for each of those groups */
    bool has_output;
    size_t output_offset;
    void *gathered; /* for an output that must be expanded or narrowed first */

    struct key_claim claim; /* on a keyed variable. The pass leaves out the keys that get no row */
    struct initializer start; /* what those read as */
    char *admitted_input;     /* room for the input of the others */
};

struct plan {
    struct store *store;
    struct data_request *request;
    enum verb verb;
    const struct turn *turn;
    struct batch *batch;
    struct planned_item *items;
    size_t item_count;            /* that hold a reference */
    const struct pass **together; /* the items' passes, if they may run in any order */
    struct key_claims claims;
    size_t input_used;
    size_t output_bytes;
    size_t scratch_bytes; /* that the unsplit pushes use in turn */
    void *scratch;
};

/* It needs the members up to `batch`. Its items hold references and its claims locks, even if it
 * fails. */
bool plan_request(struct plan *plan, struct error *error);

#endif
