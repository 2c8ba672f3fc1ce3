/* Workers' requests to their groups, and what the passing of time does to those groups. */
#ifndef SHARD_GROUPS_H
#define SHARD_GROUPS_H

#include "server/shard/shard.h"

/*
 * If the answer is `waiting` and there is a waiter, that is woken when asking again would give
 * another answer, and at the latest after `seconds`. The answer's gradients are in the arena.
 */
bool shard_group_request(struct shard *shard, const struct group_request *request,
                         struct waiter *waiter, double seconds, struct arena *arena,
                         struct group_answer *answer, struct error *error);

/* Minds the leases, deadlines and waiters. It gives the seconds until it should be called again. */
double shard_review_groups(struct shard *shard);

/* Takes back a group from before a shutdown. Its leases and deadlines begin anew. */
bool shard_adopt_group(struct shard *shard, const struct group_view *view, struct error *error);

#endif
