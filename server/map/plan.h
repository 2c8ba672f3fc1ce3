/*
 * Which spare goes where. Every node works out the same plan from the same view, and acts only on
 * its own part, so no planner has to be elected. Where two views differ, a spare takes the first
 * offer, and a shard that gets a standby too many lets one go.
 */
#ifndef MAP_PLAN_H
#define MAP_PLAN_H

#include "server/map/view.h"

struct plan {
    int shards[LIMIT_NODES]; /* for each of the view's nodes: where it is to go, or NO_SHARD */
    int donor; /* a shard that is to give up a standby for a poorer one, or NO_SHARD */
};

/* It passes over the spares of the processes in `shunned`. */
void plan_make(const struct view *view, const uint64_t *shunned, size_t shunned_count,
               struct plan *plan);

#endif
