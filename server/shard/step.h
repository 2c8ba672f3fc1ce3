/* Deciding the numbers of a push or a write: its step, its coefficients and its random seed. */
#ifndef SHARD_STEP_H
#define SHARD_STEP_H

#include "kernels/projection.h"
#include "server/shard/request.h"

struct variable;

struct step {
    struct coefficients coefficients;
    struct stages stages;
    struct simplex simplex;
    uint64_t number;     /* of a push */
    double carried_in;   /* from the push before */
    uint64_t draw;       /* of a write that rounds at random */
    uint64_t altered_at; /* the variable's, when the push began */
};

/* The step that a chunk's last item began, for the chunk that continues it. */
struct open_step {
    uint64_t sequence;
    uint64_t variable_serial;
    struct step step;
    bool is_outline; /* it came through a shutdown, and has only its number and carried_in */
};

/* Unless it is a dry run, the step is reserved: no other push gets it, so it must be committed. */
struct step step_begin(struct variable *variable, const struct item *item, bool dry);

/* For an item that continues a push. */
struct step step_continue(struct variable *variable, const struct item *item,
                          const struct open_step *open);

/* It reserves its draw in the same way. */
struct step step_of_write(struct variable *variable, const struct item *item);

#endif
