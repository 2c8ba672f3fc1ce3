/*
 * Moves the rows of a transfer with ids in and out of payloads, where each id has one row. Several
 * threads may do so at once, for different groups of its ids.
 */
#ifndef LIB_REPEATS_H
#define LIB_REPEATS_H

#include "client/lib/routing/transfer.h"

/* Before any of the rest. `is_whole` if one piece has all the ids. False if memory has run out. */
bool repeats_prepare(struct transfer *transfer, bool is_whole, struct arena *arena);

/* The rows of those groups, summed or chosen, in the wire's format. */
void repeats_merge(const struct transfer *transfer, size_t first, size_t count, void *out);

/* Once the output has their rows at their first positions: fills in the others, now or later. */
void repeats_spread(const struct transfer *transfer, size_t first, size_t count);

#endif
