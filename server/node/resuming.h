/* Taking a shard up from a disk, when no node has it in memory. */
#ifndef NODE_RESUMING_H
#define NODE_RESUMING_H

#include "server/map/roster.h"
#include "server/node/saves.h"

/*
 * Undoes any attempt at a move. The shard's lost primary may have been prepared, so a switch could
 * otherwise be made while its old state is being loaded. Fails if the epoch is no longer that one.
 */
bool resuming_hold_map(struct roster *roster, uint64_t epoch, struct error *error);

/* For an etcd that has been wiped or restored: gives it the map of a save from a later epoch. */
bool resuming_put_map(struct roster *roster, const struct settings *settings,
                      struct member_save save, struct error *error);

/* For a shard with no copy anywhere: loads its newest state, as a static shard does at its start.
 */
bool shard_load_newest(const struct settings *settings, struct shard *shard, bool is_recovery,
                       struct error *error);

#endif
