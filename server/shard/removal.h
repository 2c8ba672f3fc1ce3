/* Removing keys: deleting those that a client names, and evicting. */
#ifndef SHARD_REMOVAL_H
#define SHARD_REMOVAL_H

#include "server/shard/shard.h"

/* Its items have only their rows. */
bool shard_delete(struct shard *shard, struct data_request *request, struct error *error);

/* It needs the variable's rows_lock exclusively, unless there are no rows. */
void shard_evict(struct shard *shard, struct variable *variable, const uint32_t *rows,
                 size_t count);

/*
 * Evicts some rows that are idle or past max_rows, and gives back memory that tables no longer
 * need. One thread calls it, several times a second.
 */
void shard_sweep(struct shard *shard);

#endif
