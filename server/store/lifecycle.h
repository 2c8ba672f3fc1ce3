/* Making a variable, giving it memory, and freeing it. */
#ifndef STORE_LIFECYCLE_H
#define STORE_LIFECYCLE_H

#include "server/store/definition.h"
#include "server/store/store.h"

/* With one reference and no rows. NULL if memory has run out. */
struct variable *variable_new(const struct definition *definition);

/* Frees it with its last reference. */
void variable_release(struct store *store, struct variable *variable);

/* These three come in turn, before others can use its rows. The first takes no memory for them. */
bool variable_plan(struct store *store, struct variable *variable, struct error *error);
bool variable_allocate(struct store *store, struct variable *variable, struct error *error);
bool variable_initialize(struct store *store, struct variable *variable, struct error *error);

/* A part of allocating. False if memory has run out. */
bool variable_make_stripes(struct variable *variable);

/*
 * Gives a fixed-size variable the blocks that the store's map now gives this shard. The rows that
 * it keeps stay where they are stored, and those that it gains hold anything until they are
 * imported. Nobody may be using it. After a failure it has the blocks that it had.
 *
 * The places of lost blocks are used again but not given back, and the stripes stay as many.
 */
bool variable_follow_map(struct store *store, struct variable *variable, struct error *error);

#endif
