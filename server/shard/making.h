/* The new variables of an edit, which stay hidden while they are filled. See edits.h. */
#ifndef SHARD_MAKING_H
#define SHARD_MAKING_H

#include "server/shard/shard.h"
#include "server/store/variable.h"

/*
 * Adds a new variable, with space for its rows. With `initializes` they get their initial values.
 * This and the rest need the gate and the editing mutex.
 */
bool made_add(struct shard *shard, struct variable *variable, struct edit edit,
              struct alterer lease, bool initializes, struct error *error);

/* Once it has its rows. With VARIABLE_FILLED it is finished. False if it has been dropped. */
bool made_take_progress(struct shard *shard, struct variable *variable,
                        const struct progress *progress, enum variable_state state,
                        struct error *error);

/* Shows all of that edit's at once. False, with nothing changed, unless each has been finished. */
bool made_publish(struct shard *shard, uint64_t id);

#endif
