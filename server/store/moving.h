/*
 * A store while partitions move. It goes on serving by its map, and gets ready for the next.
 *
 * Rows arrive in place, so the switch copies nothing. A fixed-size variable's arrays grow, and the
 * blocks from each source form a *guest*: a variable that has an index of its own into those
 * arrays, and so takes the source's updates as any variable does. Arriving keys are *strays* in the
 * table, as are those that have left: see keyed.h.
 */
#ifndef STORE_MOVING_H
#define STORE_MOVING_H

#include "server/store/catalog.h"

/* A shard's memory, as in paramd.proto. */
struct weight {
    uint64_t partition_bytes[PARTITION_COUNT];
    uint64_t base_bytes;
};

/* False if memory has run out. */
bool store_weigh(struct store *store, struct weight *weight);

/* What one of its rows counts for there. */
size_t variable_row_weight(struct variable *variable);

/* Both are in no list yet, and NULL on failure. The second needs variable_plan_next first. */
struct passage *passage_to(const struct store *store, const struct variable *variable,
                           uint32_t target, struct error *error);
struct passage *passage_from(struct store *store, const struct variable *variable, uint32_t source,
                             struct error *error);

/* In place of any with that peer. With NULL it only removes that one. */
void variable_put_passage(struct store *store, struct variable *variable, uint32_t peer,
                          struct passage *passage);

/* For a change that its passages cannot follow. What has arrived is to be given back. */
void variable_give_up_move(struct store *store, struct variable *variable);

/* No request may be running. The switch needs each variable's variable_plan_next. */
void store_begin_move(struct store *store, const struct cluster_map *next);
void store_end_move(struct store *store, bool switches);

#endif
