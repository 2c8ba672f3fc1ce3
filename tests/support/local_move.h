/* A move between two shards in one process, with no planner and no network. */
#ifndef SUPPORT_LOCAL_MOVE_H
#define SUPPORT_LOCAL_MOVE_H

#include "server/shard/shard.h"

/*
 * Takes shard 0 of 1 and an empty shard 1 to a map of two shards, or those two back to one. With
 * `switches` unset it is undone once both are prepared. `after_each_step` is called often.
 */
void local_move(struct shard *first, struct shard *second, bool switches,
                void (*after_each_step)(void));

#endif
