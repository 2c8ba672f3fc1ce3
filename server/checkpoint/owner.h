/* Whose a data directory is. Each shard that has served from one leaves a record there. */
#ifndef CHECKPOINT_OWNER_H
#define CHECKPOINT_OWNER_H

#include "server/checkpoint/listing.h"
#include "server/shard/shard.h"

struct owner {
    const char *cluster;
    uint32_t shard;
    bool
        is_successor; /* in a managed cluster, where etcd says whose turn it is, and no lock does */
};

/* The directories, in the data directory at `path`, of the checkpoints and of a shard's own saves.
 */
struct checkpoint_dir owner_checkpoints(const char *path, struct owner who);
struct checkpoint_dir owner_shutdowns(const char *path, struct owner who);

/* Refuses a data directory that is another shard's or another cluster's. It changes nothing. */
bool owner_check(const char *path, struct owner who, struct error *error);

/* The history as it was at the last start or restore. ERROR_NOT_FOUND if there is no record. */
bool owner_read(const struct checkpoint_dir *shutdowns, struct shard_history *history,
                struct error *error);

/* The shard's present one, for a file. NULL if memory has run out. */
json_t *owner_history(const struct checkpoint_dir *saves, struct shard *shard);

/* A full disk must stop neither a start nor a restore, so a failure is only logged. */
void owner_write(const struct checkpoint_dir *shutdowns, struct shard *shard);

#endif
