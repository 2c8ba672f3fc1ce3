/* Making a variable, giving it memory, and freeing it. */
#ifndef STORE_LIFECYCLE_H
#define STORE_LIFECYCLE_H

#include "server/store/definition.h"
#include "server/store/store.h"

struct passage;
struct row_index;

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

/* A fixed-size variable's, for that map and size. Rows that it keeps stay where they are stored. */
bool variable_build_index(struct store *store, struct variable *variable,
                          const struct cluster_map *map, uint64_t rows, struct row_index *index,
                          struct error *error);

/* Makes that its next index. If it gains rows, its arrays grow, and nobody may be using it. */
bool variable_plan_index(struct store *store, struct variable *variable,
                         const struct cluster_map *map, uint64_t rows, struct error *error);

/* The same for the store's next map, unless it has that index or is keyed. */
bool variable_plan_next(struct store *store, struct variable *variable, struct error *error);

/* It must be in no list. NULL is fine. */
void passage_free(struct store *store, struct passage *passage);

/* Frees its passages and that index. */
void variable_forget_move(struct store *store, struct variable *variable);

#endif
