/* Requests from clients that opened a variable before it grew. */
#ifndef SHARD_OLD_SHAPES_H
#define SHARD_OLD_SHAPES_H

#include "server/shard/request.h"
#include "server/store/variable.h"

/*
 * Checks the item's fingerprint. If that is from before a growth, it replaces the item with one
 * that means the same now: "all rows" are those that its client knows, and the others get no
 * gradient. The shards grow at different moments, so a refusal could leave a push applied in part.
 */
bool item_suit_growth(const struct item **item, enum data_kind kind,
                      const struct variable *variable, struct arena *arena, struct error *error);

#endif
