/*
 * Changing one job while the others go on.
 *
 * The incarnation that a client is given is the gate's, plus the number of job restores so far. So
 * a request itself says which restores its client has missed, and the shard keeps nothing about it.
 */
#ifndef SHARD_JOBS_H
#define SHARD_JOBS_H

#include "server/shard/request.h"
#include "server/shard/shard.h"

/* These five need the gate. */
uint64_t shard_incarnation(const struct shard *shard);
bool shard_knows_incarnation(const struct shard *shard, uint64_t incarnation);

/* Whether a restore of the shard or of a job is loading rows, which takes no other lock. */
bool shard_is_restoring(struct shard *shard);

/* What a request's client knows. An incarnation of 0 has missed nothing. */
struct job_knowledge {
    uint64_t incarnation;
    const uint64_t *heard; /* the ids of later restores, of which it has told its user */
    size_t heard_count;
};

/* If not, shard_check_use would pass for any name. */
bool shard_may_refuse_use(const struct shard *shard, const struct job_knowledge *client);

/* On failure, `cause` is the job whose restore is under way, has failed, or is news. */
bool shard_check_use(struct shard *shard, const struct job_knowledge *client, const char *variable,
                     struct job_entry *cause, struct error *error);

/* Unless a later one has been set. */
bool shard_set_quota(struct shard *shard, const char *job, uint64_t bytes, int64_t time_us,
                     struct error *error);

/* Takes in a save or a restore, unless the shard knows of a later one. */
bool shard_adopt_job(struct shard *shard, const struct job_entry *saved, struct error *error);

/* Returns once no request for the job is running. The caller must not hold the gate. */
bool shard_close_job(struct shard *shard, const char *job, struct error *error);
void shard_fail_job(struct shard *shard, const char *job);

/* It makes the job's variables ready. Without a rollback, the job keeps its last. */
void shard_open_job(struct shard *shard, const char *job, uint64_t restore_id,
                    struct rollback rollback);

/* Forgets the failed restores within a job that has been replaced or dropped, or "" for all. */
void shard_mend_jobs(struct shard *shard, const char *outer);

/* Drops all its variables. It is no error if there is none. A repeat leaves *count alone. */
bool shard_drop_job(struct shard *shard, const struct origin *origin, const char *job,
                    uint64_t *count, struct error *error);

#endif
