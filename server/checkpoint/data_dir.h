/* A shard's data directory: what it saves when it stops, and what it starts from. */
#ifndef CHECKPOINT_DATA_DIR_H
#define CHECKPOINT_DATA_DIR_H

#include "server/checkpoint/directory.h"
#include "server/shard/shard.h"

struct data_dir {
    struct checkpoint_dir checkpoints; /* the cluster's */
    struct checkpoint_dir shutdowns;   /* this shard's own */
    int lock;
    int64_t latest_us;             /* of all that it has seen */
    _Atomic int64_t checkpoint_us; /* of the newest that is not known to be damaged; 0 for none */
    _Atomic uint64_t changes_in_checkpoint; /* the state's, if a checkpoint has it as it is */
    char fall_back[LIMIT_CHECKPOINT_NAME_BYTES + 1]; /* the save that a later one must not remove */
};

/* Makes it if need be, and fails if another daemon has it open for this shard. */
bool data_dir_open(struct data_dir *dir, const char *given, uint32_t shard, struct error *error);
void data_dir_close(struct data_dir *dir);

/* The time for a new save: now, unless the clock is behind an earlier one. */
int64_t data_dir_stamp(struct data_dir *dir);

/* Into an empty state, the newest that is intact. Fails if there are some and none is. */
bool data_dir_load(struct data_dir *dir, struct shard *shard, struct error *error);

/* Before the first request: from then on, a start that finds no later shutdown follows a crash. */
bool data_dir_mark_serving(struct data_dir *dir, struct error *error);

/* After the last request. */
bool data_dir_save(struct data_dir *dir, struct shard *shard, struct error *error);

#endif
