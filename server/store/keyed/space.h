/* A keyed variable's memory, within the shard's limit and its job's quota. */
#ifndef KEYED_SPACE_H
#define KEYED_SPACE_H

#include "server/store/keyed/keyed.h"

/* With no rows. */
bool keyed_new(struct store *store, struct variable *variable, struct error *error);
void keyed_free(struct store *store, struct keyed *keyed);

/* Space for `rows`, and if it can, for more up to `most`. It needs rows_lock exclusively. */
bool keyed_grow(struct store *store, struct batch *batch, struct variable *variable, uint64_t rows,
                uint64_t most, struct error *error);

/* How many rows keyed_grow adds to `rows`, at most. */
uint64_t keyed_spare_rows(const struct device *device, struct variable *variable, uint64_t rows);

/* Gives back the space past `rows`, which is not below the table's end. It needs the same lock. */
bool keyed_shrink(struct store *store, struct batch *batch, struct variable *variable,
                  uint64_t rows);

#endif
