#include "server/shard/jobs.h"

#include <stdio.h>

#include "server/shard/clients.h"
#include "server/shard/commit.h"
#include "server/shard/variables.h"

uint64_t shard_incarnation(const struct shard *shard)
{
    return shard->gate.incarnation + shard->store.jobs.restores;
}

bool shard_knows_incarnation(const struct shard *shard, uint64_t incarnation)
{
    uint64_t restores = incarnation - shard->gate.incarnation;
    return restores >= shard->store.jobs.forgotten && restores <= shard->store.jobs.restores;
}

bool shard_may_refuse_use(const struct shard *shard, const struct job_knowledge *client)
{
    return shard->store.jobs.closed ||
           (client->incarnation && client->incarnation != shard_incarnation(shard));
}

bool shard_is_restoring(struct shard *shard)
{
    struct job_table *jobs = &shard->store.jobs;
    bool found = shard->gate.state == GATE_LOADING;
    pthread_rwlock_rdlock(&jobs->lock);
    for (size_t i = 0; jobs->closed && i < jobs->count; i++)
        found |= jobs->all[i].state == JOB_LOADING;
    pthread_rwlock_unlock(&jobs->lock);
    return found;
}

static bool is_news(const struct shard *shard, const struct job_knowledge *client,
                    const struct job_entry *job)
{
    bool news = client->incarnation && job->ordinal > client->incarnation - shard->gate.incarnation;
    for (size_t i = 0; news && i < client->heard_count; i++)
        news = client->heard[i] != job->restore_id;
    return news;
}

bool shard_check_use(struct shard *shard, const struct job_knowledge *client, const char *variable,
                     struct job_entry *cause, struct error *error)
{
    struct job_table *table = &shard->store.jobs;
    bool ok = true;
    pthread_rwlock_rdlock(&table->lock);
    for (const struct job_entry *job = table->all; ok && job < table->all + table->count; job++)
        if (!(ok = !job_has(job->name, variable) ||
                   (job->state == JOB_OPEN && !is_news(shard, client, job))))
            *cause = *job;
    pthread_rwlock_unlock(&table->lock);
    if (ok)
        return true;
    if (cause->state == JOB_OPEN)
        return fail(error, ERROR_STATE_LOST, "job '%s' has been restored from a checkpoint",
                    cause->name);
    return fail(error, ERROR_UNAVAILABLE,
                cause->state == JOB_LOADING
                    ? "a restore of job '%s' is under way"
                    : "a restore of job '%s' has not finished; restore all of the job, or drop it",
                cause->name);
}

/* Locks the table, and gives the job's entry for commit_entry. It unlocks it again if it fails. */
static bool draft_entry(struct shard *shard, const char *job, struct record *record,
                        struct job_entry *entry, struct error *error)
{
    struct job_table *table = &shard->store.jobs;
    *record = (struct record){RECORD_JOB, .job.entry = entry};
    pthread_rwlock_wrlock(&table->lock);
    if (!jobs_find_place(table, job, &record->job.place, error)) {
        pthread_rwlock_unlock(&table->lock);
        return false;
    }
    *entry = table->all[record->job.place];
    if (strcmp(entry->name, job) != 0) {
        *entry = (struct job_entry){0};
        snprintf(entry->name, sizeof entry->name, "%s", job);
    }
    return true;
}

static void commit_entry(struct shard *shard, const struct record *record)
{
    shard_commit(shard, record);
    pthread_rwlock_unlock(&shard->store.jobs.lock);
}

bool shard_set_quota(struct shard *shard, const char *job, uint64_t bytes, int64_t time_us,
                     struct error *error)
{
    struct record record;
    struct job_entry entry;
    if (!draft_entry(shard, job, &record, &entry, error))
        return false;
    if (time_us > entry.quota_us) {
        entry.quota_bytes = bytes;
        entry.quota_us = time_us;
    }
    commit_entry(shard, &record);
    return true;
}

bool shard_adopt_job(struct shard *shard, const struct job_entry *saved, struct error *error)
{
    struct record record;
    struct job_entry entry;
    if (!draft_entry(shard, saved->name, &record, &entry, error))
        return false;
    if (saved->saved_us > entry.saved_us)
        entry.saved_us = saved->saved_us;
    if (saved->rollback.at_us > entry.rollback.at_us)
        entry.rollback = saved->rollback;
    if (saved->ordinal > entry.ordinal) {
        entry.ordinal = saved->ordinal;
        entry.restore_id = saved->restore_id;
    }
    if (saved->state != JOB_OPEN)
        entry.state = JOB_FAILED;
    commit_entry(shard, &record);
    return true;
}

static bool set_state(struct shard *shard, const char *job, enum job_state state,
                      struct error *error)
{
    struct record record;
    struct job_entry entry;
    if (!draft_entry(shard, job, &record, &entry, error))
        return false;
    entry.state = state;
    commit_entry(shard, &record);
    return true;
}

bool shard_close_job(struct shard *shard, const char *job, struct error *error)
{
    if (!set_state(shard, job, JOB_LOADING, error))
        return false;
    gate_drain(&shard->gate);
    return true;
}

/* A job that is closed keeps its place, so these two cannot fail. */
void shard_fail_job(struct shard *shard, const char *job)
{
    set_state(shard, job, JOB_FAILED, &(struct error){0});
}

void shard_open_job(struct shard *shard, const char *job, uint64_t restore_id,
                    struct rollback rollback)
{
    struct store *store = &shard->store;
    pthread_rwlock_wrlock(&store->catalog_lock);
    struct catalog_range range = catalog_range(store, job);
    for (size_t i = range.first; i < range.end; i++)
        if (store->variables[i]->hold.state == VARIABLE_LOADING)
            shard_commit(shard, &(struct record){RECORD_HOLD,
                                                 .hold = {store->variables[i], {VARIABLE_READY}}});
    pthread_rwlock_unlock(&store->catalog_lock);
    shard->changes++; /* even if it has no variables now, it is not as the cluster's checkpoint has
                         it */

    struct record record;
    struct job_entry entry;
    if (!draft_entry(shard, job, &record, &entry, &(struct error){0}))
        return;
    entry.state = JOB_OPEN;
    entry.restore_id = restore_id;
    entry.ordinal = store->jobs.restores + 1;
    if (rollback.at_us)
        entry.rollback = rollback;
    commit_entry(shard, &record);
}

void shard_mend_jobs(struct shard *shard, const char *outer)
{
    struct job_table *table = &shard->store.jobs;
    pthread_rwlock_wrlock(&table->lock);
    for (size_t place = 0; place < table->count; place++) {
        struct job_entry entry = table->all[place];
        if (entry.state == JOB_FAILED && job_is_within(entry.name, outer)) {
            entry.state = JOB_OPEN;
            shard_commit(shard, &(struct record){RECORD_JOB, .job = {&entry, place}});
        }
    }
    pthread_rwlock_unlock(&table->lock);
}

static bool drop_job(struct shard *shard, const char *job, uint64_t *count, struct error *error)
{
    struct job_table *table = &shard->store.jobs;
    bool ok = true;
    pthread_rwlock_rdlock(&table->lock);
    for (const struct job_entry *other = table->all; other < table->all + table->count; other++)
        if (other->state == JOB_LOADING &&
            (job_is_within(other->name, job) || job_is_within(job, other->name)))
            ok = fail(error, ERROR_UNAVAILABLE, "a restore of job '%s' is under way", other->name);
    pthread_rwlock_unlock(&table->lock);
    if (!ok)
        return false;
    *count = shard_drop_within(shard, job);
    shard_mend_jobs(shard, job);
    return true;
}

bool shard_drop_job(struct shard *shard, const struct origin *origin, const char *job,
                    uint64_t *count, struct error *error)
{
    struct dedup_guard guard;
    return dedup_begin(shard, origin, &guard, error) &&
           dedup_end(shard, &guard, guard.repeat || drop_job(shard, job, count, error), error);
}
