/* How the keeper ends when it has a copy that nobody has taken over. */
#ifndef NODE_STOP_H
#define NODE_STOP_H

#include "server/node/keeper.h"

/* Nothing else may be using the shard. */
void keeper_save_and_finish(struct node *node, bool is_final);

#endif
