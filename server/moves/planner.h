/*
 * The thread of shard 0's primary that brings the map to the number of shards that the charter
 * wants. It keeps nothing that matters: any failure undoes its attempt, and it or its successor
 * begins another.
 */
#ifndef MOVES_PLANNER_H
#define MOVES_PLANNER_H

#include "server/moves/site.h"

struct planner;

/* It ends by itself once no move is wanted. NULL if memory or threads have run out. */
struct planner *planner_start(const struct move_site *site);
bool planner_has_ended(struct planner *planner);

/* Stops and frees it. NULL is fine. */
void planner_free(struct planner *planner);

/* As in paramd.proto. */
struct move_progress {
    enum { PROGRESS_WAITING, PROGRESS_COPYING, PROGRESS_SWITCHING } phase;
    uint64_t done_bytes, total_bytes;
    double seconds_left;
    uint32_t attempts;
    struct error problem;
};

struct move_progress planner_progress(struct planner *planner);

#endif
