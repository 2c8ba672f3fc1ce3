/* Removing keys, apart from the requests that use them: when a client asks, and by the sweeper. */
#ifndef SHARD_REMOVAL_H
#define SHARD_REMOVAL_H

#include "server/shard/shard.h"

/* Its items have only their rows. */
bool shard_delete(struct shard *shard, struct data_request *request, struct error *error);

/* Evicts some rows that are idle or past max_rows. Call it several times a second. */
void shard_sweep(struct shard *shard);

#endif
