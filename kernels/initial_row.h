/* What a key that has no row reads as, on a shard and in a replica. */
#ifndef KERNELS_INITIAL_ROW_H
#define KERNELS_INITIAL_ROW_H

#include "kernels/initializer.h"

/* The bits that a pull would give if the row were made now. `out` need not be aligned. */
void initial_row(const struct initializer *init, enum precision precision, size_t width,
                 uint64_t row, void *out);

#endif
