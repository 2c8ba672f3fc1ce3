/*
 * Makes changes reach a variable's rows in the order of the log, so that a standby gets the same
 * bits even when workers race.
 *
 * A request holds its variables' turns from before it numbers its steps or commits anything until
 * it is applied. Decoding, checking and merging come before that, and stay parallel. Without
 * standbys or rows to give, and in the unlocked modes, requests share the turn. A static cluster
 * takes none.
 *
 * Turns come before a keyed variable's locks.
 */
#ifndef SHARD_TURNS_H
#define SHARD_TURNS_H

#include "server/shard/shard.h"
#include "server/store/variable.h"

/* All zeros holds none. */
struct turns {
    struct variable **variables; /* it reorders them, and passes over repeats */
    size_t count;
};

/* These also begin and end an atomic run of records. */
void turns_take(struct shard *shard, struct turns *turns);
void turns_give_back(struct shard *shard, struct turns *turns);

#endif
