/* The jobs' quotas and restores, as files hold them. */
#ifndef CHECKPOINT_JOBS_H
#define CHECKPOINT_JOBS_H

#include "server/checkpoint/directory.h"
#include "server/shard/shard.h"

#define JOBS_FILE "jobs.json"
enum { JOBS_FILE_BYTES = 1024 * LIMIT_JOBS };

/* Each holds all that the ones before it do. */
enum job_detail {
    JOB_QUOTAS,    /* for the cluster's checkpoints */
    JOB_ROLLBACKS, /* for a start after a crash */
    JOB_RESTORES   /* for a shutdown save: all that clients could tell */
};

/* NULL if memory has run out. */
json_t *jobs_to_json(struct shard *shard, enum job_detail detail);

/* It keeps what the shard has that is later. A list that is NULL has nothing. */
bool jobs_from_json(struct shard *shard, const json_t *list, enum job_detail detail,
                    struct error *error);

/*
 * Gives `*into` whatever quotas, saves and restores are later in `other`, and says whether there
 * were any. It leaves *into NULL if memory has run out.
 */
bool jobs_merge(json_t **into, const json_t *other);

/* The names of those whose restore has failed. A checkpoint lacks what that was to replace. */
json_t *jobs_name_unfinished(struct shard *shard);

/* After all of a checkpoint has been loaded: closes again the jobs that it has only in part. */
void jobs_close_unfinished(struct shard *shard, const struct manifest *manifest);

/* The file in the shard's own directory. Any thread may write it. */
bool jobs_write_file(const struct checkpoint_dir *shutdowns, struct shard *shard,
                     struct error *error);
bool jobs_read_file(const char *directory, struct shard *shard, struct error *error);

/* Names the jobs that were restored, or if asked saved, after that time, if there are any. */
bool jobs_name_since(struct shard *shard, int64_t time_us, bool saves_count, struct error *names);

#endif
