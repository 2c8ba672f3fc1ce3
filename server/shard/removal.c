#include "server/shard/removal.h"

#include "server/shard/clients.h"
#include "server/shard/commit.h"
#include "server/store/catalog.h"
#include "server/store/keyed/eviction.h"
#include "server/store/keyed/shrinking.h"

enum {
    DELETE_BATCH = 1024, /* keys under one hold of the lock */
    TRIM_ROWS = 1 << 12, /* past max_rows, under one hold of the lock */
    SWEEP_ROUNDS = 16    /* for one variable in one sweep */
};

/* A key that has no row loses its count for admission. `guard` is set for the request's last item.
 */
static void delete_keys(struct shard *shard, struct variable *variable, const int64_t *keys,
                        size_t count, struct dedup_guard *guard)
{
    struct keyed *keyed = variable->keyed;
    for (size_t done = 0; done < count; done += DELETE_BATCH) {
        uint32_t rows[DELETE_BATCH];
        struct key_admission forgotten[DELETE_BATCH];
        struct key_change change = {variable, rows,
                                    count - done < DELETE_BATCH ? count - done : DELETE_BATCH,
                                    .admissions = forgotten};
        pthread_rwlock_wrlock(&keyed->rows_lock);
        key_table_find(&keyed->table, keys + done, change.removed_count, rows);
        for (size_t i = 0; i < change.removed_count; i++)
            if (rows[i] == NO_ROW)
                forgotten[change.admission_count++] = (struct key_admission){keys[done + i]};
        const struct outcome *outcome =
            count - done <= DELETE_BATCH ? dedup_applied(guard, NULL) : NULL;
        shard_commit(shard, &(struct record){RECORD_DELETE, .keys = &change, .outcome = outcome});
        pthread_rwlock_unlock(&keyed->rows_lock);
    }
}

static bool delete_items(struct shard *shard, const struct data_request *request,
                         struct dedup_guard *guard, struct error *error)
{
    struct store *store = &shard->store;
    struct variable **variables =
        arena_array(request->arena, request->item_count, sizeof *variables);
    bool ok = variables || fail_no_memory(error);
    size_t held = 0;
    while (ok && held < request->item_count) {
        const struct selection *rows = &request->items[held].rows;
        struct variable *variable =
            catalog_acquire_keyed(store, rows->variable, rows->fingerprint, error);
        if (variable)
            variables[held++] = variable;
        ok = variable && (variable_check_rows(store, variable, rows, error) ||
                          fail_within(error, "variable '%s'", rows->variable));
    }
    for (size_t i = 0; i < held; i++) {
        if (ok)
            delete_keys(shard, variables[i], request->items[i].rows.ids,
                        request->items[i].rows.id_count, i + 1 == held ? guard : NULL);
        variable_release(store, variables[i]);
    }
    return ok;
}

bool shard_delete(struct shard *shard, struct data_request *request, struct error *error)
{
    struct dedup_guard guard;
    return dedup_begin(shard, &request->origin, &guard, error) &&
           dedup_end(shard, &guard, guard.repeat || delete_items(shard, request, &guard, error),
                     error);
}

void shard_evict(struct shard *shard, struct variable *variable, const uint32_t *rows, size_t count)
{
    struct key_change change = {variable, .removed = rows, .removed_count = count};
    if (count)
        shard_commit(shard, &(struct record){RECORD_KEYS, .keys = &change});
}

static void evict(struct shard *shard, struct variable *variable, bool has_idle)
{
    _Static_assert((int)TRIM_ROWS <= (int)SWEEP_ROWS, "one list serves both");
    uint32_t rows[SWEEP_ROWS];
    pthread_rwlock_wrlock(&variable->keyed->rows_lock);
    struct eviction_policy policy = policy_now(&shard->store, variable);
    if (has_idle)
        shard_evict(shard, variable, rows, find_idle_rows(variable, &policy, rows));
    uint64_t count = variable->keyed->row_count;
    uint64_t excess = policy.evicts && count > policy.share ? count - policy.share : 0;
    size_t most = excess < TRIM_ROWS ? excess : TRIM_ROWS;
    shard_evict(shard, variable, rows,
                find_least_used_rows(variable, &policy, NULL, 0, rows, most));
    pthread_rwlock_unlock(&variable->keyed->rows_lock);
}

/* It looks under the shared locks first, so that a sweep that finds nothing delays nobody. */
static bool sweep_once(struct shard *shard, struct variable *variable)
{
    struct keyed *keyed = variable->keyed;
    struct eviction_policy policy = policy_now(&shard->store, variable);
    keyed_hold(keyed);
    bool has_idle = has_idle_rows(variable, &policy);
    keyed_release(keyed);
    bool over = policy.evicts && keyed->row_count > policy.share;
    if (has_idle || over)
        evict(shard, variable, has_idle);
    return over || (policy_has_idle(&policy) && keyed->sweep_from);
}

void shard_sweep(struct shard *shard)
{
    struct variable_list list;
    if (!shard->store.keyed_variables || !catalog_acquire_all(&shard->store, &list))
        return;
    for (size_t i = 0; i < list.count; i++) {
        if (!list.variables[i]->keyed)
            continue;
        for (size_t round = 0; round < SWEEP_ROUNDS; round++)
            if (!sweep_once(shard, list.variables[i]))
                break;
        keyed_review_size(&shard->store, list.variables[i]);
    }
    variable_list_release(&shard->store, &list);
}
