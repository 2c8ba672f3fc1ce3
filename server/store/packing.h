/*
 * After a move: stores a fixed-size variable's blocks in the order of their ids, as on a shard that
 * began with them, and gives back the rest of its arrays.
 */
#ifndef STORE_PACKING_H
#define STORE_PACKING_H

#include "server/store/variable.h"

/* A few milliseconds of that, for one that `is_untidy`. Nobody else may be using it. */
void variable_pack(struct store *store, struct variable *variable);

#endif
