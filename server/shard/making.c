#include "server/shard/making.h"

#include "server/shard/commit.h"
#include "server/shard/edit_marks.h"

static bool insert(struct shard *shard, struct variable *variable, struct error *error)
{
    struct store *store = &shard->store;
    pthread_rwlock_wrlock(&store->catalog_lock);
    const struct variable *other = catalog_find(store, variable->definition.name);
    bool ok = other ? fail_name_taken(other, error)
                    : store->variable_count < LIMIT_VARIABLES || fail_too_many_variables(error);
    variable->serial = store->last_serial + 1;
    if (ok)
        shard_commit(shard, &(struct record){RECORD_CREATE, .variable = variable});
    pthread_rwlock_unlock(&store->catalog_lock);
    return ok;
}

/* With a NULL hold, it drops it. */
static bool change_hold(struct shard *shard, struct variable *variable, const struct hold *hold,
                        const struct progress *progress)
{
    struct store *store = &shard->store;
    pthread_rwlock_wrlock(&store->catalog_lock);
    bool is_there = catalog_find(store, variable->definition.name) == variable;
    if (is_there && hold)
        shard_commit(shard, &(struct record){RECORD_HOLD, .hold = {variable, *hold, progress}});
    else if (is_there)
        shard_commit(shard, &(struct record){RECORD_DROP, .variable = variable});
    pthread_rwlock_unlock(&store->catalog_lock);
    return is_there;
}

static bool fail_dropped(const struct variable *variable, struct error *error)
{
    return fail(error, ERROR_ABORTED, "variable '%s' was dropped while it was being made",
                variable->definition.name);
}

bool made_add(struct shard *shard, struct variable *variable, struct edit edit,
              struct alterer lease, bool initializes, struct error *error)
{
    struct store *store = &shard->store;
    variable->progress.pending.edit = edit;
    variable->alterer = lease;
    if (!insert(shard, variable, error))
        return false;
    bool has_rows = variable_plan(store, variable, error) &&
                    variable_allocate(store, variable, error) &&
                    (!initializes || variable_initialize(store, variable, error));
    bool is_there =
        change_hold(shard, variable, has_rows ? &(struct hold){VARIABLE_FILLING} : NULL, NULL);
    return has_rows && (is_there || fail_dropped(variable, error));
}

bool made_take_progress(struct shard *shard, struct variable *variable,
                        const struct progress *progress, enum variable_state state,
                        struct error *error)
{
    struct progress own = *progress;
    own.pending = variable_pending(variable);
    own.last_edit = 0;
    return change_hold(shard, variable, &(struct hold){state}, &own) ||
           fail_dropped(variable, error);
}

bool made_publish(struct shard *shard, uint64_t id)
{
    struct store *store = &shard->store;
    pthread_rwlock_wrlock(&store->catalog_lock);
    /* After shard 0, what a drop has left of it must appear as it has there. */
    bool ok = store->config.shard != 0 || edit_survey(shard, id).is_prepared;
    shard_begin_atomic(shard);
    for (size_t i = 0; ok && i < store->variable_count; i++) {
        struct variable *variable = store->variables[i];
        if (variable->hold.state != VARIABLE_FILLED || !variable_is_in_edit(variable, id))
            continue;
        struct progress progress = variable_progress(variable);
        progress.pending.is_applied = true;
        progress.last_edit = id;
        struct hold hold = {VARIABLE_READY, .ready_at = shard->changes + 1};
        shard_commit(shard, &(struct record){RECORD_HOLD, .hold = {variable, hold, &progress}});
    }
    shard_end_atomic(shard);
    pthread_rwlock_unlock(&store->catalog_lock);
    return ok;
}
