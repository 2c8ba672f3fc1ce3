#include "server/shard/edits.h"

#include <stdlib.h>
#include <string.h>

#include "server/shard/commit.h"
#include "server/shard/copies.h"
#include "server/shard/edit_marks.h"
#include "server/shard/making.h"
#include "server/shard/pending_edits.h"
#include "server/store/growth.h"
#include "server/store/name.h"
#include "server/store/quota.h"
#include "server/store/redefinition.h"

static bool wait_for(const char *obstacle, struct edit_result *result)
{
    result->state = EDIT_RUNNING;
    result->obstacle = obstacle;
    return true;
}

/* A save holds shard 0 from first to last. A fill goes through the variables by name. */
static bool must_wait(const struct shard *shard, const struct edit_request *request,
                      enum edit_kind kind, struct edit_result *result)
{
    if (request->is_saving && shard->store.config.shard == 0)
        return wait_for("a save or a restore is under way", result);
    return kind == EDIT_RENAME && shard->copies &&
           wait_for("a standby is being filled or compared", result);
}

/* ---- Preparing */

static bool prepare_growth(struct shard *shard, struct variable *variable,
                           const struct edit_request *request, struct edit_result *result,
                           struct error *error)
{
    struct store *store = &shard->store;
    struct definition grown = variable->definition;
    struct alteration_cost cost;
    if (!definition_grow(&grown, request->rows, error) ||
        !growth_cost(store, variable, request->rows, &cost, error))
        return false;
    result->digest = edit_digest(&grown);
    if (variable_is_in_edit(variable, request->id)) {
        edit_renew(shard, variable, request);
        return true;
    }
    if (cost.bytes && !memory_reserve(&store->memory, cost.bytes, error))
        return false;
    if (!quota_claim_more(store, variable, cost.quota_bytes, false, error)) {
        store->memory.used_bytes -= cost.bytes;
        return false;
    }
    struct alterer lease = edit_lease(shard, request);
    lease.bytes = cost.bytes;
    edit_mark(shard, variable, (struct pending){.edit = {request->id, EDIT_GROW, 1, request->rows}},
              lease);
    return true;
}

/* Nothing keeps the name free. Shard 0 checks again as it applies, and creators ask it first. */
static bool prepare_renaming(struct shard *shard, struct variable *variable,
                             const struct edit_request *request, struct edit_result *result,
                             struct error *error)
{
    struct store *store = &shard->store;
    pthread_rwlock_rdlock(&store->catalog_lock);
    struct variable *other = catalog_find(store, request->new_name);
    bool ok = !other || other == variable || edit_meets_other(shard, other, request->id, result) ||
              fail_name_taken(other, error);
    pthread_rwlock_unlock(&store->catalog_lock);
    if (!ok || result->state != EDIT_DONE)
        return ok;
    if (!quota_check_renaming(store, variable, request->new_name, error))
        return false;
    struct pending pending = {.edit = {request->id, EDIT_RENAME, 1}};
    memcpy(pending.edit.name, request->new_name, strlen(request->new_name));
    edit_mark(shard, variable, pending, edit_lease(shard, request));
    result->digest = edit_digest(&variable->definition);
    return true;
}

/* A renaming can be repeated, which also mends it on a shard that has lost it. */
static struct variable *acquire_subject(struct store *store, const struct edit_request *request,
                                        struct error *error)
{
    struct variable *variable = catalog_acquire(store, request->variable, error);
    if (variable || request->kind != EDIT_RENAME)
        return variable;
    variable = catalog_acquire(store, request->new_name, &(struct error){0});
    if (!variable || strcmp(variable->definition.former_name, request->variable) == 0)
        return variable;
    variable_release(store, variable);
    return NULL;
}

static bool check_preparation(const struct edit_request *request, struct error *error)
{
    if ((unsigned)request->kind >= EDIT_KIND_COUNT)
        return fail(error, ERROR_INVALID, "there is no kind of edit number %u", request->kind);
    if (!request->count || (request->kind != EDIT_MAKE && request->count > 1))
        return fail(error, ERROR_INVALID, "that edit cannot have %u variables", request->count);
    return request->kind == EDIT_GROW ||
           (check_name("the new name", request->new_name, LIMIT_NAME_BYTES, error) &&
            (strcmp(request->variable, request->new_name) != 0 ||
             fail(error, ERROR_INVALID, "the new name is the same as the old")));
}

/* The reference keeps an alteration from beginning meanwhile. */
static bool prepare(struct shard *shard, const struct edit_request *request,
                    struct edit_result *result, struct error *error)
{
    struct variable *variable =
        check_preparation(request, error) ? acquire_subject(&shard->store, request, error) : NULL;
    if (!variable)
        return false;
    struct pending pending = variable_pending(variable);
    bool ok;
    if (pending.edit.id == request->id &&
        (pending.is_applied || pending.edit.kind != request->kind))
        ok = fail(error, ERROR_INVALID, "it is in that edit already");
    else if (edit_meets_other(shard, variable, request->id, result))
        ok = true;
    else if (request->kind == EDIT_MAKE)
        ok = copy_prepare(shard, variable, request, result, error);
    else
        ok = must_wait(shard, request, request->kind, result) ||
             (request->kind == EDIT_GROW ? prepare_growth : prepare_renaming)(
                 shard, variable, request, result, error);
    variable_release(&shard->store, variable);
    return ok || fail_within(error, "variable '%s'", request->variable);
}

/* ---- Applying */

static bool grow(struct shard *shard, struct variable *variable, struct error *error)
{
    bool ok = growth_prepare(&shard->store, variable, error);
    if (ok)
        shard_commit(shard, &(struct record){RECORD_GROW, .variable = variable});
    else
        shard->catalog_changes++; /* so that a move sends it again */
    return ok;
}

/* Once shard 0 has the name, another shard can have only what a failed creation has left there. */
static bool give_name(struct shard *shard, struct variable *variable, const char *name,
                      const struct edit_request *request, struct edit_result *result,
                      struct error *error)
{
    struct store *store = &shard->store;
    pthread_rwlock_wrlock(&store->catalog_lock);
    struct variable *other = catalog_find(store, name);
    other = other == variable ? NULL : other;
    bool ok = catalog_find(store, variable->definition.name) == variable
                  ? !other || (store->config.shard && other->hold.state == VARIABLE_HELD) ||
                        fail_name_taken(other, error)
                  : fail(error, ERROR_ABORTED, "it was dropped meanwhile");
    if (ok && !must_wait(shard, request, EDIT_RENAME, result)) {
        if (other)
            shard_commit(shard, &(struct record){RECORD_DROP, .variable = other});
        shard_commit(shard, &(struct record){RECORD_RENAME, .variable = variable});
    }
    pthread_rwlock_unlock(&store->catalog_lock);
    return ok;
}

static bool apply_in_place(struct shard *shard, const struct edit_survey *survey,
                           const struct edit_request *request, struct edit_result *result,
                           struct error *error)
{
    struct store *store = &shard->store;
    struct variable *variable = catalog_acquire(store, survey->name, error);
    if (!variable)
        return false;
    bool ok;
    if (!variable_is_in_edit(variable, request->id) || !catalog_take_alone(store, variable)) {
        ok = wait_for("a save or a long request keeps it", result);
    } else {
        ok = survey->edit.kind == EDIT_GROW
                 ? grow(shard, variable, error)
                 : give_name(shard, variable, survey->edit.name, request, result, error);
        catalog_share_again(variable);
    }
    variable_release(store, variable);
    return ok || fail_within(error, "variable '%s'", survey->name);
}

/* ---- The phases that are about a whole edit */

/* From the last, which moves the least of the table. Rows are freed without the lock. */
static void end(struct shard *shard, uint64_t id)
{
    struct store *store = &shard->store;
    struct variable_list removed = {0};
    pthread_rwlock_wrlock(&store->catalog_lock);
    removed.variables = calloc(edit_survey(shard, id).count + 1, sizeof *removed.variables);
    shard_begin_atomic(shard);
    for (size_t i = store->variable_count; i--;) {
        struct variable *variable = store->variables[i];
        if (!variable_is_in_edit(variable, id))
            continue;
        if (variable->hold.state != VARIABLE_FILLING && variable->hold.state != VARIABLE_FILLED) {
            edit_mark(shard, variable, (struct pending){0}, (struct alterer){0});
            continue;
        }
        if (removed.variables)
            (removed.variables[removed.count++] = variable)->references++;
        shard_commit(shard, &(struct record){RECORD_DROP, .variable = variable});
    }
    shard_end_atomic(shard);
    pthread_rwlock_unlock(&store->catalog_lock);
    variable_list_release(store, &removed);
}

static bool fail_given_up(struct error *error)
{
    return fail(error, ERROR_ABORTED, "this shard has restarted, or has given the edit up");
}

static bool confirm(struct shard *shard, const struct edit_survey *survey,
                    const struct edit_request *request, struct error *error)
{
    struct store *store = &shard->store;
    pthread_rwlock_rdlock(&store->catalog_lock);
    for (size_t i = 0, renewed = 0; i < store->variable_count; i++) {
        /* One lease holds the whole edit, but all must be given up. */
        if (variable_is_in_edit(store->variables[i], request->id) &&
            (!renewed++ || request->hold_seconds == 0))
            edit_renew(shard, store->variables[i], request);
    }
    pthread_rwlock_unlock(&store->catalog_lock);
    return survey->is_prepared || survey->has_ended || fail_given_up(error);
}

/* Another shard that knows nothing of the edit has ended it, or has lost its state and says so. */
static bool apply(struct shard *shard, const struct edit_survey *survey,
                  const struct edit_request *request, struct edit_result *result,
                  struct error *error)
{
    bool decides = shard->store.config.shard == 0, ok = true;
    if (decides && (survey->is_applied || survey->has_ended))
        return true;
    if (decides && !survey->is_prepared)
        return fail_given_up(error);
    if (survey->count && !survey->is_applied &&
        !must_wait(shard, request, survey->edit.kind, result))
        ok = survey->edit.kind == EDIT_MAKE
                 ? made_publish(shard, request->id) || fail_given_up(error)
                 : apply_in_place(shard, survey, request, result, error);
    if (ok && !decides && result->state == EDIT_DONE)
        end(shard, request->id);
    return ok;
}

static enum edit_state decide(struct shard *shard, const struct edit_survey *survey, uint64_t id)
{
    if (survey->is_held)
        return EDIT_BUSY;
    if (survey->is_applied || shard->store.config.shard != 0)
        return EDIT_DONE;
    end(shard, id);
    return survey->has_ended ? EDIT_ENDED : EDIT_UNDONE;
}

bool shard_edit(struct shard *shard, const struct edit_request *request, struct edit_result *result,
                struct error *error)
{
    *result = (struct edit_result){EDIT_DONE};
    if ((unsigned)request->phase >= EDIT_PHASE_COUNT)
        return fail(error, ERROR_INVALID, "there is no phase number %u", request->phase);
    if (!request->id)
        return fail(error, ERROR_INVALID, "an edit needs an id");
    if (!shard_edit_is_within(shard, request->id, request->scope))
        return fail(error, ERROR_FORBIDDEN, "the token is not for the job of that edit");
    if (request->phase == EDIT_PREPARE)
        return prepare(shard, request, result, error);
    if (request->phase != EDIT_DECIDE && !request->lease) /* its client is done with the restore */
        atomic_compare_exchange_strong(&shard->editing.loading, &(uint64_t){request->id}, 0);
    pthread_rwlock_rdlock(&shard->store.catalog_lock);
    struct edit_survey survey = edit_survey(shard, request->id);
    pthread_rwlock_unlock(&shard->store.catalog_lock);
    if (request->phase == EDIT_CONFIRM)
        return confirm(shard, &survey, request, error);
    if (request->phase == EDIT_APPLY)
        return apply(shard, &survey, request, result, error);
    result->lease = survey.lease;
    if (request->phase == EDIT_DECIDE)
        result->state = decide(shard, &survey, request->id);
    else if (!request->lease || (request->lease == survey.lease && !survey.is_held))
        end(shard, request->id);
    return true;
}
