#include "server/shard/variables.h"

#include <inttypes.h>
#include <math.h>

#include "common/random_id.h"
#include "server/shard/clients.h"
#include "server/shard/commit.h"
#include "server/store/freeze.h"
#include "server/store/redefinition.h"

static void commit_hold(struct shard *shard, struct variable *variable, struct hold hold,
                        const struct progress *progress)
{
    if (hold.state == VARIABLE_READY)
        hold.ready_at = shard->changes + 1;
    shard_commit(shard, &(struct record){RECORD_HOLD, .hold = {variable, hold, progress}});
}

/* The caller gets a reference, for unlock_and_release, so that no rows are freed under the lock. */
static struct variable *commit_drop(struct shard *shard, struct variable *variable,
                                    const struct outcome *outcome)
{
    variable->references++;
    shard_commit(shard, &(struct record){RECORD_DROP, .variable = variable, .outcome = outcome});
    return variable;
}

static void unlock_and_release(struct store *store, struct variable *removed)
{
    pthread_rwlock_unlock(&store->catalog_lock);
    if (removed)
        variable_release(store, removed);
}

static bool held_by(const struct variable *variable, uint64_t client)
{
    return variable && variable->hold.state == VARIABLE_HELD && variable->hold.creator == client;
}

static bool fail_taken_over(const char *name, struct error *error)
{
    return fail(error, ERROR_ABORTED,
                "variable '%.*s' was dropped or taken over while this client was creating it",
                LIMIT_NAME_BYTES, name);
}

static struct claim claim_of(const struct hold *hold)
{
    return (struct claim){hold->creation, hold->attempt};
}

/* Whether an existing variable is what an unfinished creation left, for this one to replace. */
static bool is_leftover(const struct store *store, struct variable *variable, struct claim claim)
{
    const struct hold *hold = &variable->hold;
    if (hold->state == VARIABLE_INITIALIZING)
        return false;
    if (claim.creation == hold->creation)
        return claim.attempt > hold->attempt && variable_progress(variable).step == 0;
    return hold->state == VARIABLE_HELD && store->config.clock() >= hold->expires;
}

static bool answer_with_existing(const struct store *store, struct variable *variable,
                                 const struct create_request *request, struct create_result *result,
                                 struct error *error)
{
    const struct hold *hold = &variable->hold;
    if (request->claim.creation == hold->creation && request->claim.attempt < hold->attempt)
        return fail_taken_over(request->definition.name, error);
    bool resent =
        held_by(variable, request->origin.client) &&
        (hold->sequence == request->origin.sequence || hold->creation == request->claim.creation);
    bool is_kept = variable_alterer(variable).expires > store->config.clock();
    uint64_t edit = variable_pending(variable).edit.id;
    if ((!resent && hold->state != VARIABLE_READY) || is_kept || edit) {
        result->outcome = CREATE_BUSY;
        result->abandoned_edit = is_kept ? 0 : edit;
        return true;
    }
    result->outcome = resent ? CREATE_CREATED : CREATE_EXISTS;
    result->claim = claim_of(hold);
    variable_describe(variable, &result->view);
    return definition_check_is_or_was(&variable->definition, &request->definition, error) ||
           fail_within(error, "variable '%s'", request->definition.name);
}

/* Gives rows to a variable that is already in the table, or takes it out again. */
static bool give_rows(struct shard *shard, struct variable *variable, enum variable_state state,
                      struct create_result *result, struct error *error)
{
    struct store *store = &shard->store;
    bool filled = variable_plan(store, variable, error) &&
                  variable_allocate(store, variable, error) &&
                  variable_initialize(store, variable, error);
    struct variable *removed = NULL;
    pthread_rwlock_wrlock(&store->catalog_lock);
    if (filled) {
        struct hold hold = variable->hold;
        hold.state = state;
        commit_hold(shard, variable, hold, NULL);
        result->outcome = CREATE_CREATED;
        result->claim = claim_of(&hold);
        variable_describe(variable, &result->view);
    } else if (catalog_find(store, variable->definition.name) == variable) {
        removed = commit_drop(shard, variable, NULL);
    }
    unlock_and_release(store, removed);
    return filled;
}

static struct claim choose_claim(struct claim given, const struct variable *leftover)
{
    if (given.creation)
        return given;
    if (leftover)
        return (struct claim){leftover->hold.creation, leftover->hold.attempt + 1};
    return (struct claim){random_id(), 1};
}

static bool create(struct shard *shard, const struct create_request *request,
                   struct variable *fresh, struct create_result *result, struct error *error)
{
    struct store *store = &shard->store;
    pthread_rwlock_wrlock(&store->catalog_lock);
    struct variable *existing = catalog_find(store, request->definition.name);
    if (existing && !is_leftover(store, existing, request->claim)) {
        bool ok = answer_with_existing(store, existing, request, result, error);
        pthread_rwlock_unlock(&store->catalog_lock);
        return ok;
    }
    if (!existing && store->variable_count == LIMIT_VARIABLES) {
        pthread_rwlock_unlock(&store->catalog_lock);
        return fail_too_many_variables(error);
    }
    struct claim claim = choose_claim(request->claim, existing);
    fresh->serial = store->last_serial + 1;
    fresh->hold = (struct hold){VARIABLE_INITIALIZING,
                                request->origin.client,
                                request->origin.sequence,
                                claim.creation,
                                claim.attempt,
                                store->config.clock() + request->hold_seconds};
    if (existing)
        commit_drop(shard, existing, NULL);
    shard_commit(shard, &(struct record){RECORD_CREATE, .variable = fresh});
    unlock_and_release(store, existing);
    enum variable_state state = request->hold_seconds > 0 ? VARIABLE_HELD : VARIABLE_READY;
    return give_rows(shard, fresh, state, result, error) ||
           fail_within(error, "variable '%s'", request->definition.name);
}

bool shard_create(struct shard *shard, const struct create_request *request,
                  struct create_result *result, struct error *error)
{
    if (request->hold_seconds > 0 && !request->origin.client)
        return fail(error, ERROR_INVALID, "holding a variable needs a client in the header");
    if (request->hold_seconds <= 0 && request->definition.init.kind == INIT_VALUES)
        return fail(error, ERROR_INVALID, "a variable with the client's values must be held");
    struct variable *fresh = variable_new(&request->definition);
    if (!fresh)
        return fail_no_memory(error);
    bool ok = create(shard, request, fresh, result, error);
    variable_release(&shard->store, fresh);
    return ok;
}

struct variable *shard_acquire_held(struct shard *shard, const char *name, uint64_t client,
                                    struct error *error)
{
    pthread_rwlock_rdlock(&shard->store.catalog_lock);
    struct variable *variable = catalog_find(&shard->store, name);
    bool held = held_by(variable, client) || fail_taken_over(name, error);
    if (held)
        variable->references++;
    pthread_rwlock_unlock(&shard->store.catalog_lock);
    return held ? variable : NULL;
}

static bool check_count(const char *what, uint64_t count, struct error *error)
{
    return count <= LIMIT_COUNT ||
           fail(error, ERROR_INVALID, "a %s is at most %" PRIu64 ", not %" PRIu64, what,
                LIMIT_COUNT, count);
}

/* It has the locks that options_apply needs. */
static bool commit_options(struct shard *shard, struct variable *variable,
                           const struct option_change *change, struct dedup_guard *guard,
                           struct error *error)
{
    const struct progress *progress = &variable->progress;
    uint64_t revision = change->revision ? change->revision : progress->revision + 1;
    if (revision < progress->revision)
        return true;
    struct optimizer changed = progress->optimizer;
    if (!variable_check_not_frozen(variable, error) || !check_count("revision", revision, error) ||
        !optimizer_change(&changed, change->options, change->count, error))
        return false;
    struct device *device = shard->store.config.device;
    struct batch *batch = NULL;
    if (options_need_settling(variable, &changed) && !(batch = device->begin(device, error)))
        return false;
    shard_commit(shard,
                 &(struct record){RECORD_OPTIONS, .options = {variable, &changed, revision, batch},
                                  .outcome = dedup_applied(guard, NULL)});
    if (batch)
        device->end(batch);
    return true;
}

static bool change_options(struct shard *shard, struct variable *variable,
                           const struct option_change *change, struct dedup_guard *guard,
                           struct error *error)
{
    const struct rule *rule = variable->definition.optimizer.rule;
    bool may_settle_keys = variable->keyed && rule && rule->row_state == ROW_STATE_AGE;
    bool takes_turn = shard->log && guard; /* one that is still held takes no pushes */
    if (takes_turn)
        pthread_rwlock_wrlock(&variable->turn);
    if (may_settle_keys)
        pthread_rwlock_wrlock(&variable->keyed->rows_lock);
    pthread_mutex_lock(&variable->progress_mutex);
    bool ok = commit_options(shard, variable, change, guard, error);
    pthread_mutex_unlock(&variable->progress_mutex);
    if (may_settle_keys)
        pthread_rwlock_unlock(&variable->keyed->rows_lock);
    if (takes_turn)
        pthread_rwlock_unlock(&variable->turn);
    return ok;
}

bool given_progress_check(const struct given_progress *given, struct error *error)
{
    if (!isfinite(given->carried))
        return fail(error, ERROR_INVALID, "the progress's carried must be finite, not %g",
                    given->carried);
    return check_count("step", given->step, error) &&
           check_count("revision", given->change.revision, error);
}

static bool make_ready(struct shard *shard, struct variable *variable,
                       const struct given_progress *given, struct error *error)
{
    if (!given_progress_check(given, error) ||
        (given->change.revision && !change_options(shard, variable, &given->change, NULL, error)))
        return false;
    struct progress progress = variable_progress(variable);
    progress.step = given->step;
    progress.carried = given->carried;
    struct hold hold = variable->hold;
    hold.state = VARIABLE_READY;
    commit_hold(shard, variable, hold, &progress);
    return true;
}

bool shard_finish_create(struct shard *shard, const char *name, uint64_t client,
                         const struct given_progress *given, struct error *error)
{
    pthread_rwlock_wrlock(&shard->store.catalog_lock);
    struct variable *variable = catalog_find(&shard->store, name);
    bool done_before =
        variable && variable->hold.state == VARIABLE_READY && variable->hold.creator == client;
    bool ok = held_by(variable, client) ? make_ready(shard, variable, given, error)
                                        : done_before || fail_taken_over(name, error);
    pthread_rwlock_unlock(&shard->store.catalog_lock);
    return ok;
}

static void expire_hold(struct shard *shard, struct variable *variable)
{
    struct hold hold = variable->hold;
    hold.expires = 0;
    commit_hold(shard, variable, hold, NULL);
}

void shard_abandon_create(struct shard *shard, const char *name, uint64_t client, bool keep_claim)
{
    pthread_rwlock_wrlock(&shard->store.catalog_lock);
    struct variable *variable = catalog_find(&shard->store, name);
    struct variable *removed = NULL;
    /* After a takeover, only this claim lets the next attempt replace an earlier one's values. */
    if (held_by(variable, client) && (keep_claim || variable->hold.attempt > 1))
        expire_hold(shard, variable);
    else if (held_by(variable, client))
        removed = commit_drop(shard, variable, NULL);
    unlock_and_release(&shard->store, removed);
}

/* The token stays, since its client may connect again before another takes over. */
static void expire_alterer(struct shard *shard, struct variable *variable, uint64_t client)
{
    if (!variable->is_frozen && !shard->store.may_have_edits)
        return;
    pthread_mutex_lock(&variable->progress_mutex);
    if (variable->alterer.expires > 0 && variable->alterer.client == client) {
        /* An edit may have been decided, and must then find its memory. */
        struct alterer expired = {variable->alterer.token,
                                  .bytes = variable->is_frozen ? 0 : variable->alterer.bytes};
        shard->store.memory.used_bytes += expired.bytes;
        shard_commit(shard,
                     &(struct record){RECORD_FREEZE,
                                      .freeze = {variable, variable->progress.pending, expired}});
    }
    pthread_mutex_unlock(&variable->progress_mutex);
}

void shard_expire_holds(struct shard *shard, uint64_t client)
{
    struct store *store = &shard->store;
    pthread_rwlock_wrlock(&store->catalog_lock);
    for (size_t i = 0; i < store->variable_count; i++) {
        if (held_by(store->variables[i], client))
            expire_hold(shard, store->variables[i]);
        expire_alterer(shard, store->variables[i], client);
    }
    pthread_rwlock_unlock(&store->catalog_lock);
}

bool shard_set(struct shard *shard, const struct origin *origin, const char *name,
               const struct option_change *change, struct progress *progress, struct error *error)
{
    struct dedup_guard guard;
    if (!dedup_begin(shard, origin, &guard, error))
        return false;
    struct variable *variable = catalog_acquire(&shard->store, name, error);
    bool ok = variable && (guard.repeat || change_options(shard, variable, change, &guard, error) ||
                           fail_within(error, "variable '%s'", name));
    if (variable) {
        *progress = variable_progress(variable);
        variable_release(&shard->store, variable);
    }
    return dedup_end(shard, &guard, ok, error);
}

static bool drop(struct shard *shard, const char *name, struct dedup_guard *guard,
                 struct error *error)
{
    pthread_rwlock_wrlock(&shard->store.catalog_lock);
    struct variable *variable = catalog_find(&shard->store, name);
    if (variable) {
        drops_add(&shard->drops, drops_hash(name));
        commit_drop(shard, variable, dedup_applied(guard, NULL));
    }
    unlock_and_release(&shard->store, variable);
    return variable || fail_no_variable(name, error);
}

bool shard_drop(struct shard *shard, const struct origin *origin, const char *name,
                struct error *error)
{
    struct dedup_guard guard;
    return dedup_begin(shard, origin, &guard, error) &&
           dedup_end(shard, &guard, guard.repeat || drop(shard, name, &guard, error), error);
}

uint64_t shard_drop_within(struct shard *shard, const char *job)
{
    struct store *store = &shard->store;
    uint64_t count = 0;
    for (bool more = true; more; count += more) {
        struct variable *removed = NULL;
        pthread_rwlock_wrlock(&store->catalog_lock);
        struct catalog_range range = catalog_range(store, job);
        if ((more = range.end > range.first)) {
            struct variable *last = store->variables[range.end - 1];
            drops_add(&shard->drops, drops_hash(last->definition.name));
            removed = commit_drop(shard, last, NULL);
        }
        unlock_and_release(store, removed);
    }
    return count;
}
