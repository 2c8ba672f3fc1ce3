/*
 * Edits: growing a variable, renaming one, or making new ones out of others or out of a checkpoint.
 * Each happens on all shards or on none, and holds up no push but for a moment.
 *
 * A client prepares the edit on every shard, which others cannot see. It then applies it on shard
 * 0, which decides it, and on the rest. Shard 0 ends it last, so it knows of every edit that is
 * half made. What is prepared lasts through a failover and a clean restart.
 *
 * The client holds a lease. Once that is over, anyone may ask shard 0 how the edit stands, and
 * finish or undo it. client/lib/api/edit.c has both parts.
 */
#ifndef SHARD_EDITS_H
#define SHARD_EDITS_H

#include "server/shard/edit_request.h"

/* It needs the gate and the editing mutex. */
bool shard_edit(struct shard *shard, const struct edit_request *request, struct edit_result *result,
                struct error *error);

#endif
