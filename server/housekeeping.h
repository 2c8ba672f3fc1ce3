/*
 * The threads that do what falls due with time: evicting idle rows, minding groups' leases, and
 * settling the edits whose clients have gone.
 */
#ifndef SERVER_HOUSEKEEPING_H
#define SERVER_HOUSEKEEPING_H

#include "server/self_call.h"
#include "server/shard/shard.h"

struct housekeeping;

/* NULL if memory or threads have run out. */
struct housekeeping *housekeeping_start(struct shard *shard, struct self_caller *self);

/* Once no request is parked, since it wakes those that wait for their groups. NULL is fine. */
void housekeeping_stop(struct housekeeping *housekeeping);

#endif
