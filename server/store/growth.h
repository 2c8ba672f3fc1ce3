/* Adding rows to a fixed-size variable in place. The rows that it has stay where they are. */
#ifndef STORE_GROWTH_H
#define STORE_GROWTH_H

#include "server/store/alteration.h"

/* It changes nothing, and needs only a reference. */
bool growth_cost(struct store *store, struct variable *variable, uint64_t rows,
                 struct alteration_cost *cost, struct error *error);

/*
 * These take it to the rows of its pending edit, and need it alone. The first does all that takes
 * long. It uses the bytes that its alterer has set aside, and gives up its part in a move.
 */
bool growth_prepare(struct store *store, struct variable *variable, struct error *error);
void growth_apply(struct store *store, struct variable *variable);

#endif
