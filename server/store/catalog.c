/*
 * The table of variables: creating, finding, changing and dropping them.
 *
 * The table holds one reference to each and every request another, so a drop never waits. Rows are
 * allocated and freed outside the table's lock.
 */
#include <stdlib.h>
#include <string.h>

#include "common/random_id.h"
#include "server/store/step.h"

/* The index of the first variable whose name does not come before `name`. */
static size_t position_of(const struct store *store, const char *name)
{
    size_t low = 0;
    for (size_t high = store->variable_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(store->variables[middle]->definition.name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct variable *find(const struct store *store, const char *name)
{
    size_t at = position_of(store, name);
    bool found =
        at < store->variable_count && strcmp(store->variables[at]->definition.name, name) == 0;
    return found ? store->variables[at] : NULL;
}

static void insert(struct store *store, struct variable *variable)
{
    struct variable **at = &store->variables[position_of(store, variable->definition.name)];
    memmove(at + 1, at, (size_t)(store->variables + store->variable_count++ - at) * sizeof *at);
    *at = variable;
    variable->references++;
    variable->serial = ++store->last_serial;
}

/* Passes the table's reference to the caller. */
static void take_out(struct store *store, const struct variable *variable)
{
    struct variable **at = &store->variables[position_of(store, variable->definition.name)];
    memmove(at, at + 1, (size_t)(store->variables + --store->variable_count - at) * sizeof *at);
}

static void unlock_and_release(struct store *store, struct variable *removed)
{
    pthread_rwlock_unlock(&store->catalog_lock);
    if (removed)
        variable_release(store, removed);
}

static bool held_by(const struct variable *variable, uint64_t client)
{
    return variable && variable->hold.state == VARIABLE_HELD &&
           variable->hold.creator.client == client;
}

static void take_view(struct variable *variable, struct variable_view *view)
{
    bool filled = variable->hold.state != VARIABLE_INITIALIZING;
    *view = (struct variable_view){
        .definition = variable->definition,
        .progress = variable_progress(variable),
        .held = variable->hold.state != VARIABLE_READY,
        .local_rows = filled ? variable_row_count(variable) : 0,
        .local_bytes = filled ? variable_bytes(variable) : 0,
    };
}

static bool fail_missing(const char *name, struct error *error)
{
    return fail(error, ERROR_NOT_FOUND, "there is no variable '%.*s'", LIMIT_NAME_BYTES, name);
}

static bool fail_taken_over(const char *name, struct error *error)
{
    return fail(error, ERROR_ABORTED,
                "variable '%.*s' was dropped or taken over while this client was creating it",
                LIMIT_NAME_BYTES, name);
}

static bool check_usable(const struct variable *variable, const char *name, uint64_t holder,
                         struct error *error)
{
    if (holder)
        return held_by(variable, holder) || fail_taken_over(name, error);
    if (!variable)
        return fail_missing(name, error);
    return variable->hold.state == VARIABLE_READY ||
           fail(error, ERROR_NOT_FOUND, "variable '%s' is still being created", name);
}

struct variable *catalog_acquire(struct store *store, const char *name, uint64_t holder,
                                 struct error *error)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    struct variable *variable = find(store, name);
    bool usable = check_usable(variable, name, holder, error);
    if (usable)
        variable->references++;
    pthread_rwlock_unlock(&store->catalog_lock);
    return usable ? variable : NULL;
}

bool catalog_acquire_all(struct store *store, struct variable_list *list)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    *list = (struct variable_list){calloc(store->variable_count + 1, sizeof *list->variables)};
    for (size_t i = 0; list->variables && i < store->variable_count; i++) {
        if (store->variables[i]->hold.state == VARIABLE_READY) {
            store->variables[i]->references++;
            list->variables[list->count++] = store->variables[i];
        }
    }
    pthread_rwlock_unlock(&store->catalog_lock);
    return list->variables;
}

void variable_list_release(struct store *store, struct variable_list *list)
{
    while (list->count)
        variable_release(store, list->variables[--list->count]);
    free(list->variables);
}

static bool fail_too_many(struct error *error)
{
    return fail(error, ERROR_EXHAUSTED, "a cluster has at most %d variables", LIMIT_VARIABLES);
}

bool catalog_add(struct store *store, struct variable *variable, struct error *error)
{
    pthread_rwlock_wrlock(&store->catalog_lock);
    bool fits = store->variable_count < LIMIT_VARIABLES;
    variable->hold.state = VARIABLE_READY;
    if (fits)
        insert(store, variable);
    pthread_rwlock_unlock(&store->catalog_lock);
    return fits || fail_too_many(error);
}

void catalog_drop_those(struct store *store, bool (*chosen)(const void *, const struct variable *),
                        const void *context)
{
    pthread_rwlock_wrlock(&store->catalog_lock);
    size_t kept = 0;
    for (size_t i = 0; i < store->variable_count; i++) {
        if (chosen(context, store->variables[i]))
            variable_release(store, store->variables[i]);
        else
            store->variables[kept++] = store->variables[i];
    }
    store->variable_count = kept;
    pthread_rwlock_unlock(&store->catalog_lock);
}

void catalog_expire_holds(struct store *store, uint64_t client)
{
    pthread_rwlock_wrlock(&store->catalog_lock);
    for (size_t i = 0; i < store->variable_count; i++)
        if (held_by(store->variables[i], client))
            store->variables[i]->hold.expires = 0;
    pthread_rwlock_unlock(&store->catalog_lock);
}

/* Whether an existing variable is what an unfinished creation left, for this one to replace. */
static bool is_leftover(const struct store *store, struct variable *variable, struct claim claim)
{
    const struct hold *hold = &variable->hold;
    if (hold->state == VARIABLE_INITIALIZING)
        return false;
    if (claim.creation == hold->claim.creation)
        return claim.attempt > hold->claim.attempt && variable_progress(variable).step == 0;
    return hold->state == VARIABLE_HELD && store->config.clock() >= hold->expires;
}

static bool answer_with_existing(struct variable *variable, const struct create_request *request,
                                 struct create_result *result, struct error *error)
{
    const struct hold *hold = &variable->hold;
    if (request->claim.creation == hold->claim.creation &&
        request->claim.attempt < hold->claim.attempt)
        return fail_taken_over(request->definition.name, error);
    bool resent = held_by(variable, request->origin.client) &&
                  (hold->creator.sequence == request->origin.sequence ||
                   hold->claim.creation == request->claim.creation);
    if (!resent && hold->state != VARIABLE_READY) {
        result->outcome = CREATE_BUSY;
        return true;
    }
    result->outcome = resent ? CREATE_CREATED : CREATE_EXISTS;
    result->claim = hold->claim;
    take_view(variable, &result->view);
    return definition_check_same(&variable->definition, &request->definition, error) ||
           fail_within(error, "variable '%s'", request->definition.name);
}

/* Gives rows to a variable that is already in the table, or takes it out again. */
static bool finish_creating(struct store *store, struct variable *variable, bool hold,
                            struct create_result *result, struct error *error)
{
    bool filled = variable_plan(store, variable, error) &&
                  variable_allocate(store, variable, error) &&
                  variable_initialize(store, variable, error);
    struct variable *removed = NULL;
    pthread_rwlock_wrlock(&store->catalog_lock);
    if (filled) {
        variable->hold.state = hold ? VARIABLE_HELD : VARIABLE_READY;
        result->outcome = CREATE_CREATED;
        result->claim = variable->hold.claim;
        take_view(variable, &result->view);
    } else if (find(store, variable->definition.name) == variable) {
        take_out(store, removed = variable);
    }
    unlock_and_release(store, removed);
    return filled;
}

static struct claim choose_claim(struct claim given, const struct variable *leftover)
{
    if (given.creation)
        return given;
    if (leftover)
        return (struct claim){leftover->hold.claim.creation, leftover->hold.claim.attempt + 1};
    return (struct claim){random_id(), 1};
}

static bool create(struct store *store, const struct create_request *request,
                   struct variable *fresh, struct create_result *result, struct error *error)
{
    pthread_rwlock_wrlock(&store->catalog_lock);
    struct variable *existing = find(store, request->definition.name);
    if (existing && !is_leftover(store, existing, request->claim)) {
        bool ok = answer_with_existing(existing, request, result, error);
        pthread_rwlock_unlock(&store->catalog_lock);
        return ok;
    }
    if (!existing && store->variable_count == LIMIT_VARIABLES) {
        pthread_rwlock_unlock(&store->catalog_lock);
        return fail_too_many(error);
    }
    fresh->hold = (struct hold){VARIABLE_INITIALIZING, request->origin,
                                choose_claim(request->claim, existing),
                                store->config.clock() + request->hold_seconds};
    if (existing)
        take_out(store, existing);
    insert(store, fresh);
    unlock_and_release(store, existing);
    return finish_creating(store, fresh, request->hold_seconds > 0, result, error) ||
           fail_within(error, "variable '%s'", request->definition.name);
}

bool store_create(struct store *store, const struct create_request *request,
                  struct create_result *result, struct error *error)
{
    if (request->hold_seconds > 0 && !request->origin.client)
        return fail(error, ERROR_INVALID, "holding a variable needs a client in the header");
    if (request->hold_seconds <= 0 && request->definition.init.kind == INIT_VALUES)
        return fail(error, ERROR_INVALID, "a variable with the client's values must be held");
    struct variable *fresh = variable_new(&request->definition);
    if (!fresh)
        return fail_no_memory(error);
    bool ok = create(store, request, fresh, result, error);
    variable_release(store, fresh);
    return ok;
}

static bool commit(struct store *store, struct variable *variable, uint64_t step, double carried,
                   const struct option_change *change, struct error *error)
{
    if (change->revision && !variable_change_options(store, variable, change, error))
        return false;
    pthread_mutex_lock(&variable->progress_mutex);
    variable->progress.step = step;
    variable->progress.carried = carried;
    pthread_mutex_unlock(&variable->progress_mutex);
    variable->hold.state = VARIABLE_READY;
    return true;
}

bool store_commit(struct store *store, const char *name, uint64_t client, uint64_t step,
                  double carried, const struct option_change *change, struct error *error)
{
    pthread_rwlock_wrlock(&store->catalog_lock);
    struct variable *variable = find(store, name);
    bool done_before = variable && variable->hold.state == VARIABLE_READY &&
                       variable->hold.creator.client == client;
    bool ok = held_by(variable, client) ? commit(store, variable, step, carried, change, error)
                                        : done_before || fail_taken_over(name, error);
    pthread_rwlock_unlock(&store->catalog_lock);
    return ok;
}

void store_abandon(struct store *store, const char *name, uint64_t client, bool keep_claim)
{
    pthread_rwlock_wrlock(&store->catalog_lock);
    struct variable *variable = find(store, name);
    struct variable *removed = NULL;
    /* After a takeover, only this claim lets the next attempt replace an earlier one's values. */
    if (held_by(variable, client) && (keep_claim || variable->hold.claim.attempt > 1))
        variable->hold.expires = 0;
    else if (held_by(variable, client))
        take_out(store, removed = variable);
    unlock_and_release(store, removed);
}

bool store_describe(struct store *store, const char *name, struct variable_view *view,
                    struct error *error)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    struct variable *variable = find(store, name);
    if (variable)
        take_view(variable, view);
    pthread_rwlock_unlock(&store->catalog_lock);
    return variable || fail_missing(name, error);
}

bool store_next(struct store *store, const char *after, struct variable_view *view)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    size_t at = position_of(store, after) + (find(store, after) ? 1 : 0);
    bool found = at < store->variable_count;
    if (found)
        take_view(store->variables[at], view);
    pthread_rwlock_unlock(&store->catalog_lock);
    return found;
}

bool store_set(struct store *store, const struct origin *origin, const char *name,
               const struct option_change *change, struct progress *progress, struct error *error)
{
    struct turn turn;
    if (!turn_begin(store->sessions, origin, &turn, error))
        return false;
    struct variable *variable = catalog_acquire(store, name, 0, error);
    bool ok = variable && (turn.repeat || variable_change_options(store, variable, change, error) ||
                           fail_within(error, "variable '%s'", name));
    if (variable) {
        *progress = variable_progress(variable);
        variable_release(store, variable);
    }
    return turn_end(store->sessions, &turn, ok, error);
}

static bool drop(struct store *store, const char *name, struct error *error)
{
    pthread_rwlock_wrlock(&store->catalog_lock);
    struct variable *variable = find(store, name);
    if (variable)
        take_out(store, variable);
    unlock_and_release(store, variable);
    return variable || fail_missing(name, error);
}

bool store_drop(struct store *store, const struct origin *origin, const char *name,
                struct error *error)
{
    struct turn turn;
    return turn_begin(store->sessions, origin, &turn, error) &&
           turn_end(store->sessions, &turn, turn.repeat || drop(store, name, error), error);
}
