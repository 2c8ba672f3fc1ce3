#include "server/store/jobs.h"

#include <stdio.h>
#include <stdlib.h>

static size_t place_of(const struct job_table *table, const char *job)
{
    size_t place = 0;
    while (place < table->count && strcmp(table->all[place].name, job) != 0)
        place++;
    return place;
}

struct job_entry jobs_get(struct job_table *table, const char *job)
{
    struct job_entry entry = {0};
    snprintf(entry.name, sizeof entry.name, "%s", job);
    pthread_rwlock_rdlock(&table->lock);
    size_t place = place_of(table, job);
    if (place < table->count)
        entry = table->all[place];
    pthread_rwlock_unlock(&table->lock);
    return entry;
}

struct job_entry *jobs_copy(struct job_table *table, size_t *count)
{
    pthread_rwlock_rdlock(&table->lock);
    struct job_entry *all = calloc(table->count + 1, sizeof *all);
    *count = all ? table->count : 0;
    if (all)
        memcpy(all, table->all, *count * sizeof *all);
    pthread_rwlock_unlock(&table->lock);
    return all;
}

bool jobs_find_place(const struct job_table *table, const char *job, size_t *place,
                     struct error *error)
{
    if ((*place = place_of(table, job)) < LIMIT_JOBS)
        return true;
    for (size_t i = 0; i < table->count; i++)
        if (!table->all[i].quota_bytes && table->all[i].state == JOB_OPEN &&
            (*place == LIMIT_JOBS || table->all[i].ordinal < table->all[*place].ordinal))
            *place = i;
    return *place < LIMIT_JOBS ||
           fail(error, ERROR_EXHAUSTED, "at most %d jobs have a quota or an unfinished restore",
                LIMIT_JOBS);
}

void jobs_put(struct job_table *table, size_t place, const struct job_entry *entry)
{
    struct job_entry *old = &table->all[place];
    table->count += place == table->count;
    if (strcmp(old->name, entry->name) != 0 && old->ordinal > table->forgotten)
        table->forgotten = old->ordinal;
    /* Before it counts as open, so that a request which takes no lock misses neither. */
    if (entry->ordinal > table->restores)
        table->restores = entry->ordinal;
    table->closed += (size_t)(entry->state != JOB_OPEN) - (old->state != JOB_OPEN);
    *old = *entry;
}

void jobs_forget_ordinals(struct job_table *table)
{
    pthread_rwlock_wrlock(&table->lock);
    for (size_t i = 0; i < table->count; i++)
        table->all[i].ordinal = 0;
    table->restores = table->forgotten = 0;
    pthread_rwlock_unlock(&table->lock);
}
