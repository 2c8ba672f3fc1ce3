#include "server/shard/restore.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/shard/commit.h"
#include "server/shard/edit_marks.h"
#include "server/shard/importing.h"
#include "server/shard/making.h"
#include "server/store/catalog.h"
#include "server/store/quota.h"
#include "server/store/redefinition.h"

enum { DROPS_AT_ONCE = 1024 };

static void commit_under(struct shard *shard, pthread_rwlock_t *lock, const struct record *record)
{
    pthread_rwlock_wrlock(lock);
    shard_commit(shard, record);
    pthread_rwlock_unlock(lock);
}

void shard_close(struct shard *shard, enum gate_state state)
{
    commit_under(shard, &shard->gate.lock, &(struct record){RECORD_GATE, .gate.state = state});
}

void shard_open(struct shard *shard, uint64_t incarnation, const char *history, ...)
{
    char text[HISTORY_BYTES];
    va_list arguments;
    va_start(arguments, history);
    vsnprintf(text, sizeof text, history, arguments);
    va_end(arguments);
    commit_under(shard, &shard->gate.lock,
                 &(struct record){RECORD_GATE, .gate = {GATE_OPEN, incarnation, text}});
}

/* The rows that a smaller one lacks stay as they are. */
static bool fits_into(const struct definition *saved, const struct definition *own)
{
    return saved->dtype == own->dtype && saved->rank == own->rank && saved->keyed == own->keyed &&
           saved->rows <= own->rows &&
           (!own->rank ||
            memcmp(saved->shape + 1, own->shape + 1, (own->rank - 1) * sizeof *own->shape) == 0);
}

static bool is_same_variable(const struct definition *own, const struct definition *saved)
{
    return strcmp(own->first_name, saved->first_name) == 0 &&
           strcmp(own->former_name, saved->former_name) == 0 &&
           own->added_rows == saved->added_rows &&
           definition_check_same(own, saved, &(struct error){0});
}

/* Handles and followers from after a switch go on working when a restore goes back to before it. */
static void note_later_fingerprints(struct variable *existing, const struct definition *saved,
                                    uint64_t *later)
{
    uint64_t first = definition_first_fingerprint(saved);
    if (!variable_rows_under(existing, first, &(uint64_t){0}, &(struct error){0}))
        return;
    struct progress progress = variable_progress(existing);
    memcpy(later, progress.former_fingerprints, sizeof progress.former_fingerprints);
    if (definition_first_fingerprint(&existing->definition) != first)
        remember_fingerprint(later, definition_first_fingerprint(&existing->definition));
}

static struct progress progress_of(const struct restore_target *target)
{
    struct progress progress = *target->progress;
    for (size_t i = MAX_FORMER_FINGERPRINTS; i--;)
        if (target->later_fingerprints[i])
            remember_fingerprint(progress.former_fingerprints, target->later_fingerprints[i]);
    return progress;
}

static bool check_name_free(struct store *store, const char *name, struct error *error)
{
    pthread_rwlock_rdlock(&store->catalog_lock);
    const struct variable *other = catalog_find(store, name);
    bool ok = !other || fail_name_taken(other, error);
    pthread_rwlock_unlock(&store->catalog_lock);
    return ok;
}

bool restore_add_as(struct restore *restore, const struct definition *saved,
                    const struct progress *progress, const char *name, struct error *error)
{
    struct definition definition = *saved;
    if (!definition_give_name(&definition, name, error) ||
        !check_name_free(&restore->shard->store, name, error))
        return false;
    struct variable *variable = variable_new(&definition);
    if (variable)
        restore->targets[restore->count++] = (struct restore_target){progress, variable, true};
    return variable || fail_no_memory(error);
}

bool restore_add(struct restore *restore, const struct definition *definition,
                 const struct progress *progress, struct error *error)
{
    struct store *store = &restore->shard->store;
    struct variable *existing = catalog_acquire(store, definition->name, error);
    /* A job's get new serials, so that gradients which were staged for the old ones are void. */
    bool kept = existing &&
                (restore->weights_only || (!restore->job && !definition->keyed &&
                                           is_same_variable(&existing->definition, definition)));
    struct restore_target target = {progress, .is_new = !kept};
    if (existing)
        note_later_fingerprints(existing, definition, target.later_fingerprints);
    if (existing && !kept)
        variable_release(store, existing);
    struct variable *variable = target.variable = kept ? existing : variable_new(definition);
    if (!variable)
        return fail_no_memory(error);
    restore->targets[restore->count++] = target;
    return fits_into(definition, &variable->definition) ||
           fail(error, ERROR_CONFLICT,
                "variable '%s' has another dtype or shape than in the checkpoint, and not just "
                "more rows",
                definition->name);
}

void restore_release(struct restore *restore)
{
    while (restore->count) {
        struct variable *variable = restore->targets[--restore->count].variable;
        variable->is_restoring = false;
        variable_release(&restore->shard->store, variable);
    }
}

static int compare_target(const void *name, const void *target)
{
    return strcmp(name, ((const struct restore_target *)target)->variable->definition.name);
}

static const struct restore_target *find_target(const struct restore *restore,
                                                const struct variable *variable)
{
    return restore->count ? bsearch(variable->definition.name, restore->targets, restore->count,
                                    sizeof *restore->targets, compare_target)
                          : NULL;
}

static bool makes_way(const struct restore *restore, const struct variable *variable)
{
    const struct restore_target *target = find_target(restore, variable);
    return target ? target->variable != variable
                  : restore->drops_others &&
                        (!restore->job || job_has(restore->job, variable->definition.name));
}

/* What it will take beyond what it has. */
static bool add_growth(struct store *store, const struct restore_target *target, uint64_t *bytes,
                       struct quota_use *use, struct error *error)
{
    struct variable *variable = target->variable;
    if (target->is_new && !variable_plan(store, variable, error))
        return fail_within(error, "variable '%s'", variable->definition.name);
    uint64_t keys = (variable->keyed ? variable->keyed->row_count : 0) + target->new_keys;
    uint64_t needed = variable->definition.keyed
                          ? keyed_bytes_for(variable, keys ? keys : 1)
                          : variable_array_bytes(variable, variable->index.stored_rows);
    uint64_t has = variable->bytes;
    *use = (struct quota_use){variable->definition.name,
                              quota_bytes_of(store, variable, needed > has ? needed : has)};
    *bytes += needed > has ? needed - has : 0;
    return true;
}

/* `uses` has room for the targets and for all that are present. */
static bool check_fit(const struct restore *restore, struct variable_list present,
                      struct quota_use *uses, struct error *error)
{
    struct store *store = &restore->shard->store;
    uint64_t bytes = 0;
    size_t count = 0, use_count = 0;
    for (size_t i = 0; i < restore->count; i++) {
        if (!add_growth(store, &restore->targets[i], &bytes, &uses[use_count++], error))
            return false;
        count += restore->targets[i].is_new;
    }
    for (size_t i = 0; i < present.count; i++) {
        struct variable *variable = present.variables[i];
        if (makes_way(restore, variable))
            continue;
        bytes += variable->bytes;
        count++;
        const char *name = variable->definition.name;
        if (restore->job && job_has(restore->job, name) && !find_target(restore, variable))
            uses[use_count++] =
                (struct quota_use){name, quota_bytes_of(store, variable, variable->bytes)};
    }
    bytes += count * store->config.overhead_bytes;
    return (count <= LIMIT_VARIABLES || fail_too_many_variables(error)) &&
           (!restore->job || quota_check_replacing(store, restore->job, uses, use_count, error)) &&
           (bytes <= store->memory.limit_bytes ||
            fail(error, ERROR_EXHAUSTED,
                 "with it this shard would need %s, but its memory-limit leaves %s for variables",
                 size_text(bytes).text, size_text(store->memory.limit_bytes).text));
}

bool restore_check_fit(const struct restore *restore, struct error *error)
{
    struct store *store = &restore->shard->store;
    struct variable_list present;
    if (!catalog_acquire_all(store, &present))
        return fail_no_memory(error);
    struct quota_use *uses = calloc(restore->count + present.count + 1, sizeof *uses);
    bool fits = uses ? check_fit(restore, present, uses, error) : fail_no_memory(error);
    free(uses);
    variable_list_release(store, &present);
    return fits;
}

/* From the last, which moves the least of the table. Rows are freed without the lock. */
void restore_make_way(const struct restore *restore)
{
    struct store *store = &restore->shard->store;
    for (bool more = true; more;) {
        struct variable *removed[DROPS_AT_ONCE];
        size_t count = 0;
        pthread_rwlock_wrlock(&store->catalog_lock);
        for (size_t i = store->variable_count; count < DROPS_AT_ONCE && i--;) {
            struct variable *variable = store->variables[i];
            if (!makes_way(restore, variable))
                continue;
            (removed[count++] = variable)->references++;
            shard_commit(restore->shard, &(struct record){RECORD_DROP, .variable = variable});
        }
        pthread_rwlock_unlock(&store->catalog_lock);
        for (more = count == DROPS_AT_ONCE; count;)
            variable_release(store, removed[--count]);
    }
}

/* Slots that are not loaded start afresh. */
static bool create(const struct restore *restore, const struct restore_target *target,
                   struct error *error)
{
    struct variable *variable = target->variable;
    struct pending pending = target->progress->pending; /* only a shutdown save has one */
    struct store *store = &restore->shard->store;
    if (!variable_plan(store, variable, error) || !variable_allocate(store, variable, error) ||
        (restore->weights_only && !variable_initialize(store, variable, error)))
        return false;
    pthread_rwlock_wrlock(&store->catalog_lock);
    bool fits = store->variable_count < LIMIT_VARIABLES || fail_too_many_variables(error);
    variable->hold.state = restore->job ? VARIABLE_LOADING : VARIABLE_READY;
    if (pending.edit.id && pending.edit.kind == EDIT_MAKE && !pending.is_applied)
        variable->hold.state = VARIABLE_FILLED;
    variable->serial = store->last_serial + 1;
    if (fits)
        shard_commit(restore->shard, &(struct record){RECORD_CREATE, .variable = variable});
    pthread_rwlock_unlock(&store->catalog_lock);
    return fits;
}

static void hold_kept(const struct restore *restore, bool renumbers)
{
    struct store *store = &restore->shard->store;
    pthread_rwlock_wrlock(&store->catalog_lock);
    for (size_t i = 0; i < restore->count; i++)
        if (!restore->targets[i].is_new)
            shard_commit(
                restore->shard,
                &(struct record){RECORD_HOLD,
                                 .hold = {restore->targets[i].variable,
                                          {VARIABLE_LOADING},
                                          .serial = renumbers ? store->last_serial + 1 : 0}});
    pthread_rwlock_unlock(&store->catalog_lock);
}

/*
 * The sweeper, a sync step or a reading of all values would reach it without naming it. Once none
 * does, a new serial voids the gradients that were staged for it.
 */
static void hide_kept(const struct restore *restore)
{
    hold_kept(restore, false);
    gate_drain(&restore->shard->gate);
    hold_kept(restore, true);
}

bool restore_install(const struct restore *restore, struct error *error)
{
    if (restore->job && restore->weights_only)
        hide_kept(restore);
    for (size_t i = 0; i < restore->count; i++) {
        const struct restore_target *target = &restore->targets[i];
        target->variable->is_restoring = true;
        if (target->is_new && !create(restore, target, error))
            return fail_within(error, "variable '%s'", target->variable->definition.name);
        target->variable->stats.not_finite = 0;
        struct progress saved = progress_of(target);
        const struct progress *progress = restore->weights_only ? NULL : &saved;
        shard_commit(restore->shard,
                     &(struct record){RECORD_RELOAD, .reload = {target->variable, progress}});
        if (progress)
            edit_reserve_again(restore->shard, target->variable);
    }
    return true;
}

static void begin_editing(struct shard *shard)
{
    pthread_rwlock_rdlock(&shard->gate.lock);
    pthread_mutex_lock(&shard->editing.mutex);
}

static void end_editing(struct shard *shard)
{
    pthread_mutex_unlock(&shard->editing.mutex);
    pthread_rwlock_unlock(&shard->gate.lock);
}

bool restore_install_hidden(const struct restore *restore, uint64_t id, struct error *error)
{
    struct edit edit = {id, EDIT_MAKE, (uint32_t)restore->count};
    for (size_t i = 0; i < restore->count; i++) {
        struct variable *variable = restore->targets[i].variable;
        if (!restore->weights_only) /* keys' idle times count back from it */
            variable->progress.step = restore->targets[i].progress->step;
        begin_editing(restore->shard);
        bool ok = made_add(restore->shard, variable, edit, (struct alterer){0},
                           restore->weights_only, error);
        end_editing(restore->shard);
        if (!ok)
            return fail_within(error, "variable '%s'", variable->definition.name);
    }
    return true;
}

bool restore_finish_hidden(const struct restore *restore, struct error *error)
{
    bool ok = true;
    for (size_t i = 0; ok && i < restore->count; i++) {
        const struct restore_target *target = &restore->targets[i];
        struct progress fresh = variable_progress(target->variable);
        begin_editing(restore->shard);
        ok = made_take_progress(restore->shard, target->variable,
                                restore->weights_only ? &fresh : target->progress, VARIABLE_FILLED,
                                error);
        end_editing(restore->shard);
    }
    return ok;
}

bool restore_reserve_keys(struct shard *shard, struct variable *variable, uint64_t new_keys,
                          struct error *error)
{
    pthread_rwlock_rdlock(&shard->gate.lock);
    bool ok = shard_reserve_keys(shard, variable, new_keys, error);
    pthread_rwlock_unlock(&shard->gate.lock);
    return ok;
}

bool restore_import(struct shard *shard, struct row_chunk *chunk, struct error *error)
{
    if (shard->log)
        shard->log->wait_for_room(shard->log);
    pthread_rwlock_rdlock(&shard->gate.lock);
    bool ok = shard_import(shard, chunk, NULL, error);
    pthread_rwlock_unlock(&shard->gate.lock);
    return ok;
}

bool shard_level(struct shard *shard, uint64_t changes, const char *name,
                 const struct progress *saved)
{
    struct store *store = &shard->store;
    struct variable *variable = catalog_acquire(store, name, &(struct error){0});
    if (!variable)
        return false;
    struct progress own = variable_progress(variable);
    bool levels =
        (own.step < saved->step && placement_has_shard(variable->definition.placement,
                                                       &store->config.map, store->config.shard)) ||
        own.revision < saved->revision;
    if (levels) {
        gate_shut(&shard->gate);
        levels = shard->changes == changes && !variable->is_frozen &&
                 !variable_pending(variable).edit.id;
        if (levels)
            shard_commit(shard, &(struct record){RECORD_RELOAD, .reload = {variable, saved}});
        gate_reopen(&shard->gate);
    }
    variable_release(store, variable);
    return levels;
}

/* Staged gradients and the order of locks rely on no two being the same, now or later. */
bool shard_adopt_serials(struct shard *shard, const int64_t *serials, int64_t last,
                         struct error *error)
{
    size_t count = shard->store.variable_count;
    bool within = last >= 0;
    for (size_t i = 0; i < count; i++)
        within &= serials[i] > 0 && serials[i] <= last;
    struct arena arena = {0};
    struct id_groups distinct;
    bool ok =
        id_groups_build(&distinct, serials, count, &arena, error) &&
        ((within && distinct.count == count) ||
         fail(error, ERROR_DAMAGED, "its serials are not distinct numbers from 1 to last_serial"));
    if (ok)
        commit_under(shard, &shard->store.catalog_lock,
                     &(struct record){RECORD_SERIALS, .serials = {serials, (uint64_t)last}});
    arena_free(&arena);
    return ok;
}
