#include "server/store/keyed/eviction.h"

#include <math.h>

enum {
    SAMPLES = 16,
    SWEEP_ROWS = 1 << 15, /* under one hold of the lock */
    SWEEP_ROUNDS = 16,    /* for one variable in one sweep */
    TRIM_ROWS = 1 << 12
};

static uint64_t share_of(const struct store *store, const struct variable *variable, uint64_t rows)
{
    struct shard_range shards =
        placement_shards(variable->definition.placement, &store->config.map);
    uint32_t count = shards.end - shards.first;
    return rows ? (rows + count - 1) / count : UINT64_MAX;
}

struct eviction_policy policy_now(const struct store *store, struct variable *variable)
{
    pthread_mutex_lock(&variable->progress_mutex);
    const double *option = variable->progress.optimizer.option;
    double steps = option[OPTION_IDLE_STEPS];
    double seconds = option[OPTION_IDLE_SECONDS];
    struct eviction_policy policy = {
        .now = {(uint32_t)variable->progress.step,
                (uint32_t)(uint64_t)(store->config.clock() * TICKS_A_SECOND)},
        /* One tick more, since the use may have come at the very end of its own. */
        .due = {steps > 0 ? (uint32_t)steps + variable->step_goes_on : UINT32_MAX,
                seconds > 0 ? (uint32_t)ceil(seconds * TICKS_A_SECOND) + 1 : UINT32_MAX},
        .max_rows = (uint64_t)option[OPTION_MAX_ROWS],
        .evicts = option[OPTION_WHEN_FULL] == WHEN_FULL_EVICT,
    };
    pthread_mutex_unlock(&variable->progress_mutex);
    policy.share = share_of(store, variable, policy.max_rows);
    return policy;
}

/* Of the next stretch. With `removes` it evicts them, and else stops at the first. */
static bool find_idle(struct variable *variable, const struct eviction_policy *policy, bool removes)
{
    struct keyed *keyed = variable->keyed;
    const struct key_table *table = &keyed->table;
    uint32_t first = keyed->sweep_from;
    uint32_t end = table->end - first > SWEEP_ROWS ? first + SWEEP_ROWS : table->end;
    for (uint32_t row = first; row < end; row++) {
        if (!policy_is_due(policy, key_note(table, row)) || !bit_at(table->taken, row))
            continue;
        if (!removes)
            return true;
        keyed_remove(variable, row);
    }
    keyed->sweep_from = end < table->end ? end : 0;
    return false;
}

void evict_idle(struct variable *variable, const struct eviction_policy *policy)
{
    if (policy_has_idle(policy))
        find_idle(variable, policy, true);
}

static uint32_t least_used_sample(struct keyed *keyed, struct timestamp now)
{
    const struct key_table *table = &keyed->table;
    uint32_t rows[SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++) {
        uint64_t random = (uint32_t)mix_bits(++keyed->samples * GOLDEN_RATIO_64);
        rows[i] = key_table_next(table, random * table->end >> 32);
        if (rows[i] == table->end)
            rows[i] = key_table_next(table, 0);
        __builtin_prefetch(&table->entries[rows[i]]);
    }
    uint32_t oldest = rows[0];
    uint64_t longest = 0;
    for (size_t i = 0; i < SAMPLES; i++) {
        uint64_t idle = timestamp_as_note(idle_for(key_note(table, rows[i]), now));
        oldest = idle > longest ? rows[i] : oldest;
        longest = idle > longest ? idle : longest;
    }
    return oldest;
}

/* The spared rows pass for free ones meanwhile, so that no sample falls on them. */
void evict_least_used(struct variable *variable, const struct eviction_policy *policy,
                      uint64_t count, const uint32_t *spared, size_t spared_count)
{
    struct key_table *table = &variable->keyed->table;
    uint64_t kept = 0;
    for (size_t i = 0; i < spared_count; i++) {
        if (spared[i] != NO_ROW) {
            kept += bit_at(table->taken, spared[i]);
            bit_put(table->taken, spared[i], false);
        }
    }
    for (; count && table->count > kept; count--)
        keyed_remove(variable, least_used_sample(variable->keyed, policy->now));
    for (size_t i = 0; i < spared_count; i++)
        if (spared[i] != NO_ROW)
            bit_put(table->taken, spared[i], true);
}

/* It looks under the shared locks first, so that a sweep that finds nothing delays nobody. */
static bool sweep_once(const struct store *store, struct variable *variable)
{
    struct keyed *keyed = variable->keyed;
    struct eviction_policy policy = policy_now(store, variable);
    keyed_hold(keyed);
    bool found = policy_has_idle(&policy) && find_idle(variable, &policy, false);
    keyed_release(keyed);
    bool over = policy.evicts && keyed->row_count > policy.share;
    if (found || over) {
        pthread_rwlock_wrlock(&keyed->rows_lock);
        policy = policy_now(store, variable);
        if (found)
            evict_idle(variable, &policy);
        uint64_t count = keyed->table.count;
        uint64_t excess = policy.evicts && count > policy.share ? count - policy.share : 0;
        evict_least_used(variable, &policy, excess < TRIM_ROWS ? excess : TRIM_ROWS, NULL, 0);
        pthread_rwlock_unlock(&keyed->rows_lock);
    }
    return over || (policy_has_idle(&policy) && keyed->sweep_from);
}

void store_sweep(struct store *store)
{
    struct variable_list list;
    if (!store->keyed_variables || !catalog_acquire_all(store, &list))
        return;
    for (size_t i = 0; i < list.count; i++)
        for (size_t round = 0; list.variables[i]->keyed && round < SWEEP_ROUNDS; round++)
            if (!sweep_once(store, list.variables[i]))
                break;
    variable_list_release(store, &list);
}
