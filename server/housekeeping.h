/* The threads that do what falls due with time: evicting idle rows, and minding groups' leases. */
#ifndef SERVER_HOUSEKEEPING_H
#define SERVER_HOUSEKEEPING_H

#include "server/shard/shard.h"

struct housekeeping;

/* NULL if memory or threads have run out. */
struct housekeeping *housekeeping_start(struct shard *shard);

/* Once no request is parked, since it wakes those that wait for their groups. NULL is fine. */
void housekeeping_stop(struct housekeeping *housekeeping);

#endif
