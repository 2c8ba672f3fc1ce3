/* The keeper's part as a spare or a standby: it waits for its turn to be a primary. */
#ifndef NODE_CANDIDATE_H
#define NODE_CANDIDATE_H

#include "server/node/keeper.h"

/* It sets the record's member, role and shard. It may begin an office, or end the keeper. */
void candidate_step(struct node *node, const struct view *view);

#endif
