#include "server/store/keyed/keyed.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/locks.h"
#include "server/store/pass.h"
#include "server/store/quota.h"

enum { GROWTH_BYTES = 32 << 20 };

static size_t admission_bytes_of(const struct variable *variable)
{
    uint64_t keys = (uint64_t)variable->definition.optimizer.option[OPTION_ADMIT_KEYS];
    return definition_admits(&variable->definition) ? admission_bytes(keys) : 0;
}

uint64_t keyed_bytes_for(struct variable *variable, uint64_t rows)
{
    return sizeof(struct keyed) + admission_bytes_of(variable) + rows * KEY_TABLE_ROW_BYTES +
           variable_array_bytes(variable, rows);
}

static void give_back(struct store *store, struct variable *variable, uint64_t bytes)
{
    variable->bytes -= bytes;
    store->memory.used_bytes -= bytes;
}

static bool grow_arrays(struct store *store, struct batch *batch, struct variable *variable,
                        uint64_t rows, struct error *error)
{
    struct keyed *keyed = variable->keyed;
    uint64_t bytes = keyed_bytes_for(variable, rows);
    uint64_t more = bytes > variable->bytes ? bytes - variable->bytes : 0; /* if shrinking failed */
    if (!memory_reserve(&store->memory, more, error))
        return false;
    variable->bytes += more;
    bool ok = variable_grow_arrays(batch, variable, rows, error) &&
              ((changes_grow(&variable->changes, rows) &&
                key_table_grow(&keyed->table, (uint32_t)rows)) ||
               fail_no_memory(error));
    if (!ok)
        give_back(store, variable, more);
    return ok;
}

static bool grow_to(struct store *store, struct batch *batch, struct variable *variable,
                    uint64_t rows, struct error *error)
{
    bool ok = quota_claim(store, variable, keyed_bytes_for(variable, rows), error) &&
              grow_arrays(store, batch, variable, rows, error);
    variable->claimed_bytes = 0;
    return ok;
}

bool keyed_shrink(struct store *store, struct batch *batch, struct variable *variable,
                  uint64_t rows)
{
    if (!key_table_shrink(&variable->keyed->table, (uint32_t)rows) ||
        !variable_shrink_arrays(batch, variable, rows))
        return false;
    changes_shrink(&variable->changes, rows);
    give_back(store, variable, variable->bytes - keyed_bytes_for(variable, rows));
    return true;
}

/* Small steps keep little memory idle, but a device that copies in order to grow needs long ones.
 */
uint64_t keyed_spare_rows(const struct device *device, struct variable *variable, uint64_t rows)
{
    uint64_t step = GROWTH_BYTES / variable_arrays(variable).row_bytes;
    step = step > rows / 256 ? step : rows / 256;
    return device->grows_by_copying || step > rows / 2 ? rows / 2 : step;
}

bool keyed_grow(struct store *store, struct batch *batch, struct variable *variable, uint64_t rows,
                uint64_t most, struct error *error)
{
    if (rows <= variable->keyed->table.capacity)
        return true;
    if (rows > LIMIT_KEYED_ROWS)
        return fail(error, ERROR_EXHAUSTED, "a shard has at most %" PRIu64 " rows of a variable",
                    LIMIT_KEYED_ROWS);
    most = most < LIMIT_KEYED_ROWS ? most : LIMIT_KEYED_ROWS;
    uint64_t spare = keyed_spare_rows(batch->device, variable, rows);
    if (rows + spare > most)
        spare = most > rows ? most - rows : 0;
    for (; spare; spare /= 2)
        if (grow_to(store, batch, variable, rows + spare, error))
            return true;
    return grow_to(store, batch, variable, rows, error);
}

/* It has room for one row from the start, since a job with no weights is no job. */
bool keyed_new(struct store *store, struct variable *variable, struct error *error)
{
    struct keyed *keyed = variable->keyed = calloc(1, sizeof *keyed);
    if (!keyed)
        return fail_no_memory(error);
    store->keyed_variables++;
    fair_rwlock_init(&keyed->rows_lock);
    fair_rwlock_init(&keyed->index_lock);
    key_table_init(&keyed->table);
    keyed->table.seed = variable->key_seed; /* so that a scan can go on after a failover */
    keyed->store = store;
    keyed->placement = variable->definition.placement;
    struct device *device = store->config.device;
    struct batch *batch = device->begin(device, error);
    if (!batch)
        return false;
    bool ok = grow_to(store, batch, variable, 1, error);
    device->end(batch);
    uint64_t waiting = (uint64_t)variable->definition.optimizer.option[OPTION_ADMIT_KEYS];
    return ok && (!admission_bytes_of(variable) || admission_init(&keyed->admission, waiting) ||
                  fail_no_memory(error));
}

void keyed_free(struct store *store, struct keyed *keyed)
{
    store->keyed_variables--;
    key_table_free(&keyed->table);
    admission_free(&keyed->admission);
    free(keyed);
}

void keyed_hold(struct keyed *keyed)
{
    if (keyed) {
        pthread_rwlock_rdlock(&keyed->rows_lock);
        pthread_rwlock_rdlock(&keyed->index_lock);
    }
}

void keyed_release(struct keyed *keyed)
{
    keyed_release_index(keyed);
    keyed_release_rows(keyed);
}

void keyed_release_rows(struct keyed *keyed)
{
    if (keyed)
        pthread_rwlock_unlock(&keyed->rows_lock);
}

void keyed_release_index(struct keyed *keyed)
{
    if (keyed)
        pthread_rwlock_unlock(&keyed->index_lock);
}

static void note_row_count(struct keyed *keyed)
{
    atomic_store_explicit(&keyed->row_count, keyed->table.count - keyed->strays,
                          memory_order_relaxed);
}

/* For a key that has just come or gone. Gives whether it is this shard's. */
static bool count_key(struct keyed *keyed, int64_t key, int change)
{
    const struct store_config *config = &keyed->store->config;
    uint32_t partition = placement_partition(keyed->placement, (uint64_t)key);
    bool is_own = config->map.owners[partition] == config->shard;
    keyed->by_partition[partition] += (uint32_t)change;
    keyed->strays += is_own ? 0 : (uint32_t)change;
    note_row_count(keyed);
    return is_own;
}

void keyed_recount(struct keyed *keyed)
{
    const struct store_config *config = &keyed->store->config;
    keyed->strays = 0;
    for (uint32_t partition = 0; partition < PARTITION_COUNT; partition++)
        if (config->map.owners[partition] != config->shard)
            keyed->strays += keyed->by_partition[partition];
    note_row_count(keyed);
}

void keyed_expect_strays(struct keyed *keyed)
{
    keyed->needs_purge = keyed->strays || keyed->admission.bucket_count;
    keyed->purge_from = 0;
    keyed->shrinking.under_way |= keyed->strays > 0;
}

/* Followers must not take a key that has moved away for a deleted one. */
static void keyed_remove(struct variable *variable, uint32_t row)
{
    struct keyed *keyed = variable->keyed;
    int64_t key = keyed->table.entries[row].key;
    key_table_remove(&keyed->table, row);
    if (count_key(keyed, key, -1))
        changes_note_deleted(&variable->changes, key);
}

uint32_t keyed_add(struct keyed *keyed, int64_t key, uint64_t note)
{
    admission_set(&keyed->admission, key, 0);
    uint32_t row = key_table_add(&keyed->table, key, note);
    count_key(keyed, key, 1);
    return row;
}

/* Nobody else can know of these rows yet, so it takes no stripe. */
void keyed_fill(struct batch *batch, struct variable *variable, struct row_ref *refs, size_t count)
{
    if (!count)
        return;
    pass_start_fill(batch, (struct pass){variable, refs, count, .locked = true});
    batch->device->finish(batch);
    changes_note_refs(&variable->changes, refs, count);
}

void keyed_apply(const struct key_change *change)
{
    struct keyed *keyed = change->variable->keyed;
    if (change->removed_count && keyed->table.count > keyed->peak_rows)
        keyed->peak_rows = keyed->table.count;
    for (size_t i = 0; i < change->removed_count; i++)
        if (change->removed[i] != NO_ROW && bit_at(keyed->table.taken, change->removed[i]))
            keyed_remove(change->variable, change->removed[i]);
    for (size_t i = 0; i < change->used_count; i++)
        if (change->used[i] != NO_ROW)
            key_set_note(&keyed->table, change->used[i], change->now);
    size_t made = 0;
    for (size_t i = 0; i < change->admission_count; i++) {
        const struct key_admission *admission = &change->admissions[i];
        if (!admission->gets_row) {
            admission_set(&keyed->admission, admission->key, admission->pushes);
            continue;
        }
        uint32_t row = keyed_add(keyed, admission->key, change->now);
        change->new_rows[made] = (struct row_ref){row, made, (uint64_t)admission->key};
        made++;
    }
    keyed_fill(change->batch, change->variable, change->new_rows, made);
}
