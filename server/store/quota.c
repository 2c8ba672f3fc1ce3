#include "server/store/quota.h"

#include "server/store/catalog_search.h"
#include "server/store/keyed/keyed.h"
#include "server/store/variable.h"

uint64_t quota_bytes_of(const struct store *store, struct variable *variable, uint64_t local_bytes)
{
    uint32_t shards = store->config.map.shard_count;
    if (store->is_moving && store->next_map.shard_count < shards) /* it has their keys already */
        shards = store->next_map.shard_count;
    return variable->definition.keyed ? local_bytes * shards
                                      : variable_array_bytes(variable, variable->definition.rows);
}

/* After a move, a keyed variable still has the memory of keys that now count on another shard. */
static uint64_t bytes_to_keep(const struct store *store, struct variable *variable)
{
    uint64_t has = variable->bytes;
    uint64_t needs = store->is_untidy && variable->keyed
                         ? keyed_bytes_for(variable, variable->keyed->row_count)
                         : has;
    return needs < has ? needs : has;
}

/* Without what is in `replaced`, which may be NULL. */
static uint64_t counted_bytes(struct store *store, const char *job, const char *replaced)
{
    uint64_t bytes = 0;
    pthread_rwlock_rdlock(&store->catalog_lock);
    struct catalog_range range = catalog_range(store, job);
    for (size_t i = range.first; i < range.end; i++) {
        struct variable *variable = store->variables[i];
        /* In this order, since a growth clears its claim after it has raised the bytes. */
        uint64_t more = variable->claimed_more;
        uint64_t claims = variable->claimed_bytes;
        uint64_t has = bytes_to_keep(store, variable);
        if (!replaced || !job_has(replaced, variable->definition.name))
            bytes += more + (variable->definition.keyed
                                 ? quota_bytes_of(store, variable, has > claims ? has : claims)
                                 : claims);
    }
    pthread_rwlock_unlock(&store->catalog_lock);
    return bytes;
}

/* The error has no figure for the job's use, since a token for a job within it may see it. */
static bool check_quota(const struct job_entry *job, uint64_t bytes, struct error *error)
{
    return bytes <= job->quota_bytes ||
           fail(error, ERROR_EXHAUSTED, "job '%s' would pass its quota of %s", job->name,
                size_text(job->quota_bytes).text);
}

/* Of every job that the variable is in. */
static bool check_quotas(struct store *store, const char *name, struct error *error)
{
    bool ok = true;
    pthread_rwlock_rdlock(&store->jobs.lock);
    for (const struct job_entry *job = store->jobs.all;
         ok && job < store->jobs.all + store->jobs.count; job++)
        if (job->quota_bytes && job_has(job->name, name))
            ok = check_quota(job, counted_bytes(store, job->name, NULL), error);
    pthread_rwlock_unlock(&store->jobs.lock);
    return ok;
}

bool quota_claim(struct store *store, struct variable *variable, uint64_t local_bytes,
                 struct error *error)
{
    bool keyed = variable->definition.keyed;
    pthread_mutex_lock(&store->jobs.quota_mutex);
    variable->claimed_bytes = keyed ? local_bytes : quota_bytes_of(store, variable, 0);
    /* A restore is checked before it changes anything, and must not fail midway. */
    bool ok = (keyed && !local_bytes) || variable->is_restoring ||
              check_quotas(store, variable->definition.name, error);
    if (!ok)
        variable->claimed_bytes = 0;
    pthread_mutex_unlock(&store->jobs.quota_mutex);
    return ok;
}

bool quota_claim_more(struct store *store, struct variable *variable, uint64_t bytes,
                      bool only_checks, struct error *error)
{
    pthread_mutex_lock(&store->jobs.quota_mutex);
    uint64_t before = atomic_exchange(&variable->claimed_more, bytes);
    bool ok = !bytes || check_quotas(store, variable->definition.name, error);
    if (!ok || only_checks)
        atomic_compare_exchange_strong(&variable->claimed_more, &bytes, before);
    pthread_mutex_unlock(&store->jobs.quota_mutex);
    return ok;
}

bool quota_check_renaming(struct store *store, struct variable *variable, const char *name,
                          struct error *error)
{
    uint64_t bytes = quota_bytes_of(store, variable, variable->bytes);
    bool ok = true;
    pthread_rwlock_rdlock(&store->jobs.lock);
    for (const struct job_entry *job = store->jobs.all;
         ok && job < store->jobs.all + store->jobs.count; job++)
        if (job->quota_bytes && job_has(job->name, name) &&
            !job_has(job->name, variable->definition.name))
            ok = check_quota(job, counted_bytes(store, job->name, NULL) + bytes, error);
    pthread_rwlock_unlock(&store->jobs.lock);
    return ok;
}

bool quota_check_replacing(struct store *store, const char *replaced, const struct quota_use *uses,
                           size_t count, struct error *error)
{
    bool ok = true;
    pthread_rwlock_rdlock(&store->jobs.lock);
    for (const struct job_entry *job = store->jobs.all;
         ok && job < store->jobs.all + store->jobs.count; job++) {
        if (!job->quota_bytes ||
            !(job_is_within(replaced, job->name) || job_has(replaced, job->name)))
            continue;
        uint64_t bytes = counted_bytes(store, job->name, replaced);
        for (size_t i = 0; i < count; i++)
            bytes += job_has(job->name, uses[i].name) ? uses[i].bytes : 0;
        ok = check_quota(job, bytes, error);
    }
    pthread_rwlock_unlock(&store->jobs.lock);
    return ok;
}

struct job_use job_use(struct store *store, const char *job)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    struct catalog_range range = catalog_range(store, job);
    struct job_use use = {range.end - range.first};
    for (size_t i = range.first; i < range.end; i++)
        use.local_bytes += store->variables[i]->bytes;
    pthread_rwlock_unlock(&store->catalog_lock);
    return use;
}
