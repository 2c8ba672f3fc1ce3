#include "server/shard/copies.h"

#include "common/clock.h"
#include "server/shard/edit_marks.h"
#include "server/shard/importing.h"
#include "server/shard/making.h"
#include "server/shard/news.h"
#include "server/store/keyed/keyed.h"
#include "server/store/redefinition.h"

static const double SLICE_SECONDS = 0.05;
enum { LOGGED_SLICE_BYTES = 8 << 20 }; /* the reply waits until the standbys have these */

/* It changes with whatever would make rows that are copied before and after disagree. */
static uint64_t identity_of(struct variable *source)
{
    return mix_bits(mix_bits(source->serial) + variable_progress(source).altered_at) ^
           edit_digest(&source->definition);
}

static struct variable *begin_copy(struct shard *shard, struct variable *source,
                                   const struct edit_request *request, struct error *error)
{
    struct definition definition = source->definition;
    if (!definition_give_name(&definition, request->new_name, error))
        return NULL;
    struct variable *copy = variable_new(&definition);
    if (!copy) {
        (void)fail_no_memory(error);
        return NULL;
    }
    news_add(NEWS_CREATE, "began to copy variable '%s' to '%s'", request->variable,
             request->new_name);
    struct edit edit = {request->id, EDIT_MAKE, request->count, .source = identity_of(source)};
    if (made_add(shard, copy, edit, edit_lease(shard, request), false, error) &&
        (!source->keyed || shard_reserve_keys(shard, copy, source->keyed->row_count, error)))
        return copy;
    variable_release(&shard->store, copy);
    return NULL;
}

/* A reference in *copy, unless there is none yet or the result is that it must wait. */
static bool find_copy(struct shard *shard, const struct edit_request *request,
                      struct variable **copy, struct edit_result *result, struct error *error)
{
    pthread_rwlock_rdlock(&shard->store.catalog_lock);
    struct variable *found = catalog_find(&shard->store, request->new_name);
    bool is_own = found && variable_is_in_edit(found, request->id) &&
                  (found->hold.state == VARIABLE_FILLING || found->hold.state == VARIABLE_FILLED);
    if ((*copy = is_own ? found : NULL))
        found->references++;
    bool ok = !found || is_own || edit_meets_other(shard, found, request->id, result) ||
              fail_name_taken(found, error);
    pthread_rwlock_unlock(&shard->store.catalog_lock);
    return ok;
}

static bool import_into(struct shard *shard, struct variable *copy, struct row_chunk chunk,
                        uint64_t now, struct error *error)
{
    chunk.variable = copy;
    if (!chunk.count)
        return true;
    return (!copy->keyed || chunk.set == ROWS_WAITING ||
            shard_reserve_keys(shard, copy, rows_count_new_keys(&shard->store, &chunk), error)) &&
           shard_import(shard, &chunk, &now, error);
}

static bool copy_waiting_keys(struct shard *shard, struct variable *source, struct variable *copy,
                              struct arena *arena, struct error *error)
{
    struct row_export export;
    struct row_chunk chunk;
    bool ok = (rows_export_begin(&export, &shard->store, source, arena) &&
               row_chunk_init(&chunk, source, ROWS_WAITING, export.rows[ROWS_WAITING], arena)) ||
              fail_no_memory(error);
    while (ok && export.done[ROWS_WAITING] < export.rows[ROWS_WAITING])
        ok = rows_export(&export, &chunk, error) && import_into(shard, copy, chunk, 0, error);
    rows_export_end(&export);
    return ok;
}

static bool copy_slice(struct shard *shard, struct variable *source, struct variable *copy,
                       struct error *error)
{
    struct arena arena = {0};
    struct row_chunk chunk;
    struct export_place place = copy->copied;
    uint64_t rows = source->keyed ? UINT64_MAX : source->index.row_count, now;
    uint64_t bytes = 0,
             most_bytes = shard->log && shard->log->has_readers ? LOGGED_SLICE_BYTES : UINT64_MAX;
    bool ok = row_chunk_init(&chunk, source, ROWS_FULL, rows, &arena) || fail_no_memory(error);
    for (double until = clock_now() + SLICE_SECONDS;
         ok && !place.is_done && (!bytes || (bytes < most_bytes && clock_now() < until));
         bytes += chunk.count * chunk.list.row_bytes)
        ok = rows_export_next(&shard->store, &chunk, &place, &now, error) &&
             import_into(shard, copy, chunk, now, error);
    ok = ok && (!place.is_done || !definition_admits(&source->definition) ||
                copy_waiting_keys(shard, source, copy, &arena, error));
    if (ok)
        copy->copied = place;
    arena_free(&arena);
    return ok;
}

/* Before anything is copied, so that an invalid request changes nothing. */
static bool check_request(struct variable *source, struct variable *copy,
                          const struct given_progress *given, struct optimizer *optimizer,
                          struct error *error)
{
    if (copy && variable_pending(copy).edit.source != identity_of(source))
        return fail(error, ERROR_ABORTED, "it was changed while it was being copied");
    *optimizer = source->definition.optimizer;
    return !given ||
           (given_progress_check(given, error) &&
            optimizer_change(optimizer, given->change.options, given->change.count, error));
}

/* No row may be ahead of the step count, so this shard's own is the least that it can have. */
static bool finish_copy(struct shard *shard, struct variable *copy,
                        const struct given_progress *given, const struct optimizer *optimizer,
                        struct error *error)
{
    struct progress progress = variable_progress(copy);
    if (given->step > progress.step) {
        progress.step = given->step;
        progress.carried = given->carried;
    }
    progress.optimizer = *optimizer;
    progress.revision = given->change.revision;
    progress.altered_at = 0;
    return made_take_progress(shard, copy, &progress, VARIABLE_FILLED, error);
}

static bool go_on(struct shard *shard, struct variable *source, struct variable *copy,
                  const struct edit_request *request, const struct optimizer *optimizer,
                  struct edit_result *result, struct error *error)
{
    result->digest = edit_digest(&copy->definition);
    edit_renew(shard, copy, request);
    if (copy->hold.state == VARIABLE_FILLING && !copy->copied.is_done) {
        if (!copy_slice(shard, source, copy, error))
            return false;
        /* After the rows, so that the step count covers every push that is in them. */
        struct progress progress = variable_progress(source);
        if (!copy->copied.is_done) {
            result->state = EDIT_RUNNING;
            return true;
        }
        if (!made_take_progress(shard, copy, &progress, VARIABLE_FILLING, error))
            return false;
    }
    result->progress = variable_progress(copy);
    return !request->progress || finish_copy(shard, copy, request->progress, optimizer, error);
}

bool copy_prepare(struct shard *shard, struct variable *source, const struct edit_request *request,
                  struct edit_result *result, struct error *error)
{
    struct variable *copy;
    if (!find_copy(shard, request, &copy, result, error))
        return false;
    if (result->state != EDIT_DONE)
        return true;
    struct optimizer optimizer;
    bool ok = check_request(source, copy, request->progress, &optimizer, error) &&
              (copy || (copy = begin_copy(shard, source, request, error))) &&
              go_on(shard, source, copy, request, &optimizer, result, error);
    if (copy)
        variable_release(&shard->store, copy);
    return ok;
}
