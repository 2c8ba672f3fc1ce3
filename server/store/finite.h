/* Finding weights and slots that are infinite or NaN, which finite gradients can still lead to. */
#ifndef STORE_FINITE_H
#define STORE_FINITE_H

#include "server/store/rows.h"

uint64_t row_chunk_count_not_finite(const struct row_chunk *chunk);

/* Reads all the variable's rows, beside pushes, and leaves the count in its stats. */
bool variable_count_not_finite(struct store *store, struct variable *variable, struct error *error);

#endif
