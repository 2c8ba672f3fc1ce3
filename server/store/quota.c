#include "server/store/quota.h"

#include "server/store/catalog.h"
#include "server/store/variable.h"

uint64_t quota_bytes_of(const struct store *store, struct variable *variable, uint64_t local_bytes)
{
    return variable->definition.keyed ? local_bytes * store->config.map.shard_count
                                      : variable_array_bytes(variable, variable->definition.rows);
}

/* Without what is in `replaced`, which may be NULL. */
static uint64_t counted_bytes(struct store *store, const char *job, const char *replaced)
{
    uint64_t bytes = 0;
    pthread_rwlock_rdlock(&store->catalog_lock);
    struct catalog_range range = catalog_range(store, job);
    for (size_t i = range.first; i < range.end; i++) {
        struct variable *variable = store->variables[i];
        uint64_t has = variable->bytes, claims = variable->claimed_bytes;
        if (!replaced || !job_has(replaced, variable->definition.name))
            bytes += variable->definition.keyed
                         ? quota_bytes_of(store, variable, has > claims ? has : claims)
                         : claims;
    }
    pthread_rwlock_unlock(&store->catalog_lock);
    return bytes;
}

/* Of every job that `name` is, or is in. */
static bool check_quotas(struct store *store, const char *name, const char *replaced, uint64_t more,
                         struct error *error)
{
    bool ok = true;
    pthread_rwlock_rdlock(&store->jobs.lock);
    for (const struct job_entry *job = store->jobs.all;
         ok && job < store->jobs.all + store->jobs.count; job++) {
        bool applies = replaced ? job_is_within(name, job->name) : job_has(job->name, name);
        uint64_t bytes =
            job->quota_bytes && applies ? counted_bytes(store, job->name, replaced) + more : 0;
        ok = bytes <= job->quota_bytes ||
             fail(error, ERROR_EXHAUSTED, "job '%s' would have %s, and its quota is %s", job->name,
                  size_text(bytes).text, size_text(job->quota_bytes).text);
    }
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
              check_quotas(store, variable->definition.name, NULL, 0, error);
    if (!ok)
        variable->claimed_bytes = 0;
    pthread_mutex_unlock(&store->jobs.quota_mutex);
    return ok;
}

bool quota_check_replacing(struct store *store, const char *job, uint64_t bytes,
                           struct error *error)
{
    return check_quotas(store, job, job, bytes, error);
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
