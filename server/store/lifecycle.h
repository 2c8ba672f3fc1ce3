/* Making a variable, giving it memory, and freeing it. */
#ifndef STORE_LIFECYCLE_H
#define STORE_LIFECYCLE_H

#include "server/store/definition.h"
#include "server/store/store.h"

struct passage;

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
 * Makes a fixed-size variable's index for the store's next map, unless it has that. Rows that it
 * keeps stay where they are stored. If it gains any, its arrays grow, and nobody may be using it.
 */
bool variable_plan_next(struct store *store, struct variable *variable, struct error *error);

/* It must be in no list. NULL is fine. */
void passage_free(struct store *store, struct passage *passage);

/* Frees its passages and that index. */
void variable_forget_move(struct store *store, struct variable *variable);

#endif
