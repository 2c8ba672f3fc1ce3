#include "server/shard/pending_edits.h"

#include <string.h>

#include "server/shard/edit_marks.h"

/* A renaming is about two names, and any other edit about one. It needs the catalog's lock. */
static const char *other_name(const struct variable *variable, const struct pending *pending)
{
    if (pending->edit.kind != EDIT_RENAME)
        return variable->definition.name;
    return strcmp(pending->edit.name, variable->definition.name) == 0
               ? variable->definition.former_name
               : pending->edit.name;
}

/* With `renames`, any renaming. Else any edit that is applied. */
static uint64_t find_edit(struct store *store, bool renames, const char *name, const char *job)
{
    uint64_t id = 0;
    pthread_rwlock_rdlock(&store->catalog_lock);
    for (size_t i = 0; !id && i < store->variable_count; i++) {
        struct pending pending = variable_pending(store->variables[i]);
        if (!pending.edit.id || !(renames ? pending.edit.kind == EDIT_RENAME : pending.is_applied))
            continue;
        const char *own = store->variables[i]->definition.name;
        const char *other = other_name(store->variables[i], &pending);
        if (name ? strcmp(name, own) == 0 || strcmp(name, other) == 0
                 : job_has(job, own) || job_has(job, other))
            id = pending.edit.id;
    }
    pthread_rwlock_unlock(&store->catalog_lock);
    return id;
}

uint64_t shard_half_made_edit(struct shard *shard, const char *job)
{
    return shard->store.may_have_edits ? find_edit(&shard->store, false, NULL, job) : 0;
}

bool shard_is_renaming(struct shard *shard, const char *name, const char *job)
{
    return shard->store.may_have_edits && find_edit(&shard->store, true, name, job);
}

bool shard_edit_is_within(struct shard *shard, uint64_t id, const struct job_scope *scope)
{
    bool is_within = true;
    pthread_rwlock_rdlock(&shard->store.catalog_lock);
    for (size_t i = 0; scope && is_within && i < shard->store.variable_count; i++) {
        struct variable *variable = shard->store.variables[i];
        struct pending pending = variable_pending(variable);
        is_within = pending.edit.id != id || (job_scope_has(scope, variable->definition.name) &&
                                              job_scope_has(scope, other_name(variable, &pending)));
    }
    pthread_rwlock_unlock(&shard->store.catalog_lock);
    return is_within;
}

/* Ids are compared by how far they lie past `after`, in arithmetic that wraps round. */
uint64_t shard_abandoned_edit(struct shard *shard, uint64_t after)
{
    struct store *store = &shard->store;
    uint64_t found = 0, surveyed = 0;
    pthread_rwlock_rdlock(&store->catalog_lock);
    for (size_t i = 0; i < store->variable_count; i++) {
        uint64_t id = variable_pending(store->variables[i]).edit.id;
        if (!id || id == surveyed)
            continue;
        surveyed = id;
        if ((!found || id - after - 1 < found - after - 1) && !edit_survey(shard, id).is_held)
            found = id;
    }
    store->may_have_edits = surveyed != 0;
    pthread_rwlock_unlock(&store->catalog_lock);
    return found;
}

void shard_keep_edit(struct shard *shard, uint64_t id, double seconds)
{
    shard->editing.loading_until = shard->store.config.clock() + seconds;
    shard->editing.loading = id;
}
