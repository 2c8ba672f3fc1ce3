#include "server/store/keyed/eviction.h"

#include <math.h>

enum { SAMPLES = 16, ROWS_WALKED_A_DRAW = 256 /* in about the same time */ };

static uint64_t share_of(const struct store *store, const struct variable *variable, uint64_t rows)
{
    struct shard_range shards =
        placement_shards(variable->definition.placement, &store->config.map);
    uint32_t count = shards.end - shards.first;
    if (!rows || count <= 1)
        return rows ? rows : UINT64_MAX;
    if (store->config.map.epoch > 1) /* a first map keeps the even shares */
        return (uint64_t)ceil((double)rows * store->partition_count / PARTITION_COUNT);
    return (rows + count - 1) / count;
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

/* Without `rows` it stops at the first. */
size_t find_idle_rows(struct variable *variable, const struct eviction_policy *policy,
                      uint32_t *rows)
{
    if (!policy_has_idle(policy))
        return 0;
    struct keyed *keyed = variable->keyed;
    const struct key_table *table = &keyed->table;
    uint32_t first = keyed->sweep_from;
    uint32_t end = table->end - first > SWEEP_ROWS ? first + SWEEP_ROWS : table->end;
    size_t count = 0;
    for (uint32_t row = first; row < end; row++) {
        if (!policy_is_due(policy, key_note(table, row)) || !keyed_has_row(keyed, row))
            continue;
        if (!rows)
            return 1;
        rows[count++] = row;
    }
    keyed->sweep_from = end < table->end ? end : 0;
    return count;
}

bool has_idle_rows(struct variable *variable, const struct eviction_policy *policy)
{
    return find_idle_rows(variable, policy, NULL);
}

/*
 * A draw that falls among free rows is made again. Walking on to the next row would be slow in a
 * table that is being emptied, and would only lengthen the stretch that it had walked.
 */
static uint32_t draw_row(struct keyed *keyed)
{
    const struct key_table *table = &keyed->table;
    for (uint32_t draws_left = table->end / ROWS_WALKED_A_DRAW;; draws_left--) {
        uint64_t random = (uint32_t)mix_bits(++keyed->samples * GOLDEN_RATIO_64);
        uint64_t row = random * table->end >> 32;
        if (table->taken[row / 64] >> row % 64 || !draws_left) {
            row = key_table_next(table, row);
            return row < table->end ? (uint32_t)row : key_table_next(table, 0);
        }
    }
}

static uint32_t least_used_sample(struct keyed *keyed, struct timestamp now)
{
    const struct key_table *table = &keyed->table;
    uint32_t rows[SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++) {
        do
            rows[i] = draw_row(keyed);
        while (keyed->strays && !keyed_has_row(keyed, rows[i]));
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

static void show_rows(struct key_table *table, const uint32_t *rows, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (rows[i] != NO_ROW)
            bit_put(table->taken, rows[i], true);
}

/* The spared and the chosen rows pass for free ones meanwhile, so that no sample falls on them. */
size_t find_least_used_rows(struct variable *variable, const struct eviction_policy *policy,
                            const uint32_t *spared, size_t spared_count, uint32_t *rows,
                            size_t most)
{
    struct key_table *table = &variable->keyed->table;
    uint64_t hidden = 0;
    for (size_t i = 0; i < spared_count; i++) {
        if (spared[i] != NO_ROW) {
            hidden += bit_at(table->taken, spared[i]);
            bit_put(table->taken, spared[i], false);
        }
    }
    size_t count = 0;
    for (; count < most && hidden + count < variable->keyed->row_count; count++) {
        rows[count] = least_used_sample(variable->keyed, policy->now);
        bit_put(table->taken, rows[count], false);
    }
    show_rows(table, spared, spared_count);
    show_rows(table, rows, count);
    return count;
}
