/*
 * Bringing rows into a variable that no request can reach. A standby may be being filled with it,
 * and a move may begin or be undone, so these take its turn and need the gate.
 */
#ifndef SHARD_IMPORTING_H
#define SHARD_IMPORTING_H

#include "server/shard/shard.h"
#include "server/store/rows.h"

/* Space for exactly that many more, which a keyed variable needs first. */
bool shard_reserve_keys(struct shard *shard, struct variable *variable, uint64_t new_keys,
                        struct error *error);

/* It may change the chunk. Idle times count back from *now, or with NULL from the present. */
bool shard_import(struct shard *shard, struct row_chunk *chunk, const uint64_t *now,
                  struct error *error);

#endif
