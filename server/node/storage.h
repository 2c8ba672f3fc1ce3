/* All that a serving shard has of its data directory: that, its checkpoint tasks and its remote. */
#ifndef NODE_STORAGE_H
#define NODE_STORAGE_H

#include "server/checkpoint/runner.h"
#include "server/config/settings.h"

struct storage {
    struct data_dir dir;
    struct remote *remote; /* NULL without a checkpoint-remote */
    struct checkpoint_runner *runner;
};

/* The directory, and the remote for a load. Close it in any case. */
bool storage_open(struct storage *storage, const struct settings *settings, struct owner who,
                  uint32_t shard_count, struct error *error);

/* Once the shard has its state: starts the threads. */
bool storage_start(struct storage *storage, const struct settings *settings, struct shard *shard,
                   struct error *error);

void storage_close(struct storage *storage);

#endif
