/*
 * What a shard keeps of a job besides its variables: its quota, and its latest save and restore. A
 * job that has none of them is not in the table.
 */
#ifndef STORE_JOBS_H
#define STORE_JOBS_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/history.h"
#include "common/job.h"

enum job_state {
    JOB_OPEN,
    JOB_LOADING,
    JOB_FAILED /* until a restore succeeds, or it is dropped */
};

struct job_entry {
    job_text name;
    uint64_t quota_bytes; /* over the whole cluster; 0 for none */
    int64_t quota_us;     /* when that was set. Of two, the later counts */

    enum job_state state;
    int64_t saved_us; /* of its latest checkpoint with changes that the cluster's lacked */
    struct rollback rollback;
    uint64_t restore_id;
    uint64_t ordinal; /* of that restore, among all jobs' since the shard's incarnation began */
};

struct job_table {
    pthread_rwlock_t lock;
    struct job_entry *all; /* LIMIT_JOBS of them */
    size_t count;
    pthread_mutex_t quota_mutex; /* from a check of the quotas until its claim is noted */

    /* These may be read with no lock. */
    _Atomic uint64_t restores;  /* the highest ordinal */
    _Atomic uint64_t forgotten; /* the highest of a job that has made way for another */
    atomic_size_t closed;
};

/* A copy, or an empty entry with that name. */
struct job_entry jobs_get(struct job_table *table, const char *job);

/* A copy of them all, from malloc. NULL if memory has run out. */
struct job_entry *jobs_copy(struct job_table *table, size_t *count);

/* These need the lock exclusively. The place is the job's own, a new one, or one that can be
 * spared. */
bool jobs_find_place(const struct job_table *table, const char *job, size_t *place,
                     struct error *error);
void jobs_put(struct job_table *table, size_t place, const struct job_entry *entry);

/* For a new incarnation, of which every client hears anyway. */
void jobs_forget_ordinals(struct job_table *table);

#endif
