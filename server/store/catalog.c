#include "server/store/catalog.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/store/freeze.h"
#include "server/store/keyed/keyed.h"
#include "server/store/redefinition.h"

enum { POLL_US = 200, FIRST_TRY_US = 10000, LAST_TRY_US = 640000, PAUSE_US = 2000 };

static void put_in(struct store *store, struct variable *variable)
{
    struct variable **at = &store->variables[catalog_position(store, variable->definition.name)];
    memmove(at + 1, at, (size_t)(store->variables + store->variable_count++ - at) * sizeof *at);
    *at = variable;
    store->has_renamed |= variable->definition.former_name[0] != '\0';
}

static void take_out(struct store *store, const struct variable *variable)
{
    struct variable **at = &store->variables[catalog_position(store, variable->definition.name)];
    memmove(at, at + 1, (size_t)(store->variables + --store->variable_count - at) * sizeof *at);
}

void catalog_insert(struct store *store, struct variable *variable)
{
    put_in(store, variable);
    variable->references++;
    store->last_serial = variable->serial;
    if (variable->progress.pending.edit.id)
        store->may_have_edits = true;
}

void catalog_remove(struct store *store, struct variable *variable)
{
    take_out(store, variable);
    variable_release(store, variable);
}

void catalog_rename(struct store *store, struct variable *variable, const char *name)
{
    struct definition renamed = variable->definition;
    definition_give_name(&renamed, name, &(struct error){0});
    memcpy(renamed.former_name, variable->definition.name, sizeof renamed.former_name);
    take_out(store, variable);
    variable->definition = renamed;
    put_in(store, variable);
    variable->changes.rewrites++; /* earlier saves have its rows under the old name */
}

/* A token for one job must not learn the names in another. It needs the lock. */
static bool fail_missing(const struct store *store, const char *name, struct error *error)
{
    (void)fail_no_variable(name, error);
    for (size_t i = 0; store->has_renamed && name[0] && i < store->variable_count; i++) {
        const struct definition *other = &store->variables[i]->definition;
        if (strcmp(other->former_name, name) != 0)
            continue;
        const char *slash = strrchr(name, '/');
        if (!slash || strncmp(name, other->name, (size_t)(slash + 1 - name)) == 0)
            error_append(error, "; it has been renamed to '%s'", other->name);
        else
            error_append(error, "; it has been renamed into another job");
        break;
    }
    return false;
}

size_t catalog_count(struct store *store)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    size_t count = store->variable_count;
    pthread_rwlock_unlock(&store->catalog_lock);
    return count;
}

/* For a reader of the catalog that has met a variable with a sole user. That is rare and brief. */
static void let_go_a_moment(struct store *store)
{
    store->has_kept_waiting = true;
    pthread_rwlock_unlock(&store->catalog_lock);
    usleep(POLL_US);
    pthread_rwlock_rdlock(&store->catalog_lock);
}

struct variable *catalog_acquire(struct store *store, const char *name, struct error *error)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    struct variable *variable;
    while ((variable = catalog_find(store, name)) && variable->has_sole_user)
        let_go_a_moment(store);
    bool ready = variable && variable->hold.state == VARIABLE_READY;
    if (ready)
        variable->references++;
    else if (variable)
        error_set(error, ERROR_NOT_FOUND, "variable '%s' is still being created", name);
    else
        (void)fail_missing(store, name, error);
    pthread_rwlock_unlock(&store->catalog_lock);
    return ready ? variable : NULL;
}

/* It needs the lock. */
static struct variable *find_serial(const struct store *store, const char *name, uint64_t serial)
{
    struct variable *variable = catalog_find(store, name);
    for (size_t i = 0; !variable || variable->serial != serial; i++) {
        if (!store->has_renamed || i == store->variable_count)
            return NULL;
        variable = store->variables[i];
    }
    return variable;
}

struct variable *catalog_acquire_serial(struct store *store, const char *name, uint64_t serial)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    struct variable *variable;
    while ((variable = find_serial(store, name, serial)) && variable->has_sole_user)
        let_go_a_moment(store);
    bool ready = variable && variable->hold.state == VARIABLE_READY;
    if (ready)
        variable->references++;
    pthread_rwlock_unlock(&store->catalog_lock);
    return ready ? variable : NULL;
}

struct variable *catalog_acquire_next(struct store *store, const char *after)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    for (;; let_go_a_moment(store)) {
        size_t at = catalog_position(store, after) + (catalog_find(store, after) ? 1 : 0);
        while (at < store->variable_count && store->variables[at]->hold.state != VARIABLE_READY)
            at++;
        struct variable *variable = at < store->variable_count ? store->variables[at] : NULL;
        if (variable && variable->has_sole_user)
            continue;
        if (variable)
            variable->references++;
        pthread_rwlock_unlock(&store->catalog_lock);
        return variable;
    }
}

struct variable *catalog_acquire_keyed(struct store *store, const char *name, uint64_t fingerprint,
                                       struct error *error)
{
    struct variable *variable = catalog_acquire(store, name, error);
    if (!variable || (variable_check_fingerprint(variable, fingerprint, error) &&
                      keyed_check(variable->keyed, error)))
        return variable;
    error_prefix(error, "variable '%s'", name);
    variable_release(store, variable);
    return NULL;
}

/* One who waits for it may hold it already, so each try ends, and the next is longer. */
bool catalog_take_alone(struct store *store, struct variable *variable)
{
    enum { OWN_AND_THE_CATALOGS = 2 };
    for (unsigned try_us = FIRST_TRY_US; try_us <= LAST_TRY_US && !variable->saves; try_us *= 2) {
        pthread_rwlock_wrlock(&store->catalog_lock);
        bool is_mine = catalog_find(store, variable->definition.name) == variable &&
                       variable->hold.state == VARIABLE_READY &&
                       !atomic_exchange(&variable->has_sole_user, true);
        pthread_rwlock_unlock(&store->catalog_lock);
        if (!is_mine)
            return false;
        for (unsigned waited = 0; variable->references > OWN_AND_THE_CATALOGS && waited < try_us;
             waited += POLL_US)
            usleep(POLL_US);
        pthread_rwlock_rdlock(&store->catalog_lock);
        bool is_alone = catalog_find(store, variable->definition.name) == variable &&
                        variable->references == OWN_AND_THE_CATALOGS;
        pthread_rwlock_unlock(&store->catalog_lock);
        if (is_alone)
            return true;
        catalog_share_again(variable);
        usleep(PAUSE_US);
    }
    return false;
}

void catalog_share_again(struct variable *variable)
{
    variable->has_sole_user = false;
}

void variable_list_note_save(const struct variable_list *list, bool begins)
{
    for (size_t i = 0; i < list->count; i++)
        list->variables[i]->saves += begins ? 1 : -1;
}

static bool any_has_sole_user(const struct store *store)
{
    for (size_t i = 0; i < store->variable_count; i++)
        if (store->variables[i]->has_sole_user)
            return true;
    return false;
}

static bool acquire_all(struct store *store, bool with_filled, struct variable_list *list)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    while (any_has_sole_user(store))
        let_go_a_moment(store);
    *list = (struct variable_list){calloc(store->variable_count + 1, sizeof *list->variables)};
    for (size_t i = 0; list->variables && i < store->variable_count; i++) {
        enum variable_state state = store->variables[i]->hold.state;
        if (state == VARIABLE_READY || (with_filled && state == VARIABLE_FILLED)) {
            store->variables[i]->references++;
            list->variables[list->count++] = store->variables[i];
        }
    }
    pthread_rwlock_unlock(&store->catalog_lock);
    return list->variables;
}

bool catalog_acquire_all(struct store *store, struct variable_list *list)
{
    return acquire_all(store, false, list);
}

bool catalog_acquire_lasting(struct store *store, struct variable_list *list)
{
    return acquire_all(store, true, list);
}

void variable_list_release(struct store *store, struct variable_list *list)
{
    while (list->count)
        variable_release(store, list->variables[--list->count]);
    free(list->variables);
}

const struct definition *variable_definition(const struct variable *variable)
{
    return &variable->definition;
}

struct variable_stats *variable_stats(struct variable *variable)
{
    return &variable->stats;
}

void variable_describe(struct variable *variable, struct variable_view *view)
{
    *view = (struct variable_view){variable->definition, variable_progress(variable),
                                   variable->serial, variable->hold.state != VARIABLE_READY,
                                   .ready_at = variable->hold.ready_at};
    view->is_unseen = view->held && view->progress.pending.edit.id;
    view->alterer_expires = variable_alterer(variable).expires;
    if (variable->hold.state == VARIABLE_INITIALIZING)
        return;
    view->local_rows = variable->keyed ? variable->keyed->row_count : variable->index.row_count;
    view->local_bytes = variable->bytes;
}

bool catalog_describe(struct store *store, const char *name, struct variable_view *view,
                      struct error *error)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    struct variable *variable = catalog_find(store, name);
    if (variable)
        variable_describe(variable, view);
    bool found = variable || fail_missing(store, name, error);
    pthread_rwlock_unlock(&store->catalog_lock);
    return found;
}

bool catalog_next(struct store *store, const char *after, struct variable_view *view)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    size_t at = catalog_position(store, after) + (catalog_find(store, after) ? 1 : 0);
    bool found = at < store->variable_count;
    if (found)
        variable_describe(store->variables[at], view);
    pthread_rwlock_unlock(&store->catalog_lock);
    return found;
}
