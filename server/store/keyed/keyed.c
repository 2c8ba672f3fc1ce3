#include "server/store/keyed/keyed.h"

#include "server/store/pass.h"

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
    if (!is_own)
        keyed->strays += (uint32_t)change;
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
