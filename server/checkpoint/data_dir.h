/* A shard's data directory: its lock, its space, and what the shard saves when it stops. */
#ifndef CHECKPOINT_DATA_DIR_H
#define CHECKPOINT_DATA_DIR_H

#include "server/checkpoint/owner.h"

/* Holds the name of a shutdown save, for as long as nothing has happened since that. */
#define CLEAN_MARK "clean"

struct data_dir {
    struct path path;
    struct checkpoint_dir checkpoints; /* the cluster's */
    struct checkpoint_dir shutdowns;   /* this shard's own */
    int lock;
    bool is_new;                   /* the shard had never been started with it */
    bool is_successor;             /* as in struct owner */
    bool came_back_behind;         /* this start has lost state */
    int64_t level_us;              /* of the checkpoint that the shard last saved or loaded */
    int64_t latest_us;             /* of all that it has seen */
    _Atomic int64_t checkpoint_us; /* of the newest that is not known to be damaged; 0 for none */
    _Atomic uint64_t changes_in_checkpoint; /* the state's, if a checkpoint has it as it is */
    char fall_back[LIMIT_CHECKPOINT_NAME_BYTES + 1]; /* the save that a later one must not remove */
};

/* Makes it if need be, and fails if it is not this shard's, or another daemon has it open. */
bool data_dir_open(struct data_dir *dir, const char *given, struct owner who, struct error *error);
void data_dir_close(struct data_dir *dir);

/* Where a job's checkpoints are, or for "" the cluster's. The directory may not exist. */
struct checkpoint_dir data_dir_checkpoints(const struct data_dir *dir, const char *job);

/* The time for a new save: now, unless the clock is behind an earlier one. */
int64_t data_dir_stamp(struct data_dir *dir);

/* Sets or clears the problem of too little space for the next save. */
void data_dir_check_space(const struct data_dir *dir, struct shard *shard);

/* Before the first request: from then on, a start that finds no later shutdown follows a crash. */
bool data_dir_mark_serving(struct data_dir *dir, struct shard *shard, struct error *error);

/* After the last request. */
bool data_dir_save(struct data_dir *dir, struct shard *shard, struct error *error);

#endif
