/*
 * A request tries the lightest locks first. If what it finds needs heavier ones, it has changed
 * nothing yet, and starts again with those.
 */
#include "server/shard/keys.h"

#include <inttypes.h>
#include <stdlib.h>

#include "server/shard/commit.h"
#include "server/shard/removal.h"
#include "server/store/keyed/eviction.h"
#include "server/store/keyed/space.h"

enum lock_level { LEVEL_LOOK_UP, LEVEL_ADD, LEVEL_REARRANGE };

/* Evicting waits for all other requests, so it frees up to this many rows for later ones too. */
enum { SPARE_SHARE = 256, MOST_SPARE_ROWS = 4096 };

/* What a request wants of one variable. */
struct demand {
    struct variable *variable;
    struct key_lookup **lookups;
    size_t lookup_count;
    size_t key_count;
    uint32_t *rows;    /* of all its lookups, with those that use their rows first */
    size_t used_count; /* of those */
    struct eviction_policy policy;
    enum lock_level needs;

    /* Each place where a key that lacks a row is named, and may come to have one. */
    int64_t *missing;
    struct miss {
        uint32_t *row;
        enum key_use use;
    } * misses;
    size_t miss_count;
    struct id_groups distinct;

    struct key_admission *admissions; /* of those whose count changes, or that get a row */
    size_t admission_count;
    int64_t *new_keys;
    uint32_t *admitting_misses; /* of each new key: its first miss that has the row */
    struct row_ref *new_rows;
    size_t new_count;

    uint32_t *evicted; /* space for rows_to_evict */
};

struct resolution {
    struct shard *shard;
    struct batch *batch;
    struct arena *arena;
    bool passes_limit;
    enum lock_level level; /* that it holds */
    struct demand *demands;
    size_t count;
};

static int compare_lookups(const void *a, const void *b)
{
    const struct key_lookup *left = *(struct key_lookup *const *)a;
    const struct key_lookup *right = *(struct key_lookup *const *)b;
    if (left->variable != right->variable)
        return left->variable->serial < right->variable->serial ? -1 : 1;
    return (left > right) - (left < right);
}

static bool is_first_on_variable(const struct key_lookups *lookups, size_t index)
{
    return !index || lookups->lookups[index]->variable != lookups->lookups[index - 1]->variable;
}

enum lock_action { SHARED, EXCLUSIVE, UNLOCK };

static void act_on(struct variable *variable, pthread_rwlock_t *lock, enum lock_action action)
{
    if (action == UNLOCK)
        pthread_rwlock_unlock(lock);
    else
        lock_counting_waits(&variable->stats, lock, action == EXCLUSIVE);
}

static void lock_rows(const struct key_lookups *lookups, enum lock_action action)
{
    for (size_t i = 0; i < lookups->count; i++) {
        struct variable *variable = lookups->lookups[i]->variable;
        if (is_first_on_variable(lookups, i))
            act_on(variable, &variable->keyed->rows_lock, action);
    }
}

void keys_hold(struct key_lookups *lookups)
{
    if (lookups->count > 1)
        qsort(lookups->lookups, lookups->count, sizeof *lookups->lookups, compare_lookups);
    lock_rows(lookups, SHARED);
    lookups->held = true;
}

void keys_release(struct key_lookups *lookups)
{
    if (lookups->held)
        lock_rows(lookups, UNLOCK);
    lookups->held = false;
}

static unsigned admit_after(const struct demand *demand)
{
    return (unsigned)demand->variable->definition.optimizer.option[OPTION_ADMIT_AFTER];
}

static bool may_make_rows(const struct demand *demand, enum key_use use)
{
    return use != KEY_READ && (use != KEY_PULL || admit_after(demand) == 1);
}

/* Counts a push in *pushes. */
static bool makes_row(const struct demand *demand, enum key_use use, unsigned *pushes)
{
    if (use == KEY_PUSH)
        return ++*pushes >= admit_after(demand);
    return use != KEY_COMING_PUSH || *pushes + 1 >= admit_after(demand);
}

static void need(struct demand *demand, enum lock_level level)
{
    demand->needs = level > demand->needs ? level : demand->needs;
}

/*
 * A row that is due counts as gone, so results do not depend on when the sweep comes by. It is
 * really removed only if its key may get a row again.
 */
static void hide_idle(const struct resolution *resolution, struct demand *demand,
                      const struct key_lookup *lookup)
{
    enum { BATCH = 256 };
    const struct key_table *table = &demand->variable->keyed->table;
    uint32_t due[BATCH];
    size_t count = 0;
    for (uint32_t *row = lookup->rows; row < lookup->rows + lookup->count; row++) {
        if (*row == NO_ROW || !policy_is_due(&demand->policy, key_note(table, *row)))
            continue;
        if (may_make_rows(demand, lookup->use)) {
            need(demand, LEVEL_REARRANGE);
            due[count] = *row;
            count += resolution->level == LEVEL_REARRANGE;
        }
        *row = NO_ROW;
        if (count == BATCH) {
            shard_evict(resolution->shard, demand->variable, due, count);
            count = 0;
        }
    }
    shard_evict(resolution->shard, demand->variable, due, count);
}

static void look_up(const struct resolution *resolution, struct demand *demand)
{
    demand->miss_count = demand->admission_count = demand->new_count = demand->distinct.count = 0;
    for (size_t c = 0; c < demand->lookup_count; c++) {
        const struct key_lookup *lookup = demand->lookups[c];
        key_table_find(&demand->variable->keyed->table, lookup->keys, lookup->count, lookup->rows);
        if (policy_has_idle(&demand->policy))
            hide_idle(resolution, demand, lookup);
        for (size_t i = 0; may_make_rows(demand, lookup->use) && i < lookup->count; i++)
            demand->miss_count += lookup->rows[i] == NO_ROW;
    }
    if (demand->miss_count)
        need(demand, LEVEL_ADD);
}

size_t keys_miss_work_bytes(const struct store *store, struct variable *variable)
{
    enum { MISS_WORK_BYTES = 140 }; /* list_misses's arrays and tables, and an evicted row */
    struct eviction_policy policy = policy_now(store, variable);
    bool may_miss = definition_admits(&variable->definition) || policy_has_idle(&policy) ||
                    (policy.evicts && policy.max_rows);
    return may_miss ? MISS_WORK_BYTES : 0;
}

static bool list_misses(struct demand *demand, struct arena *arena, struct error *error)
{
    size_t count = demand->miss_count;
    if (!(demand->missing = arena_array(arena, count, sizeof *demand->missing)) ||
        !(demand->misses = arena_array(arena, count, sizeof *demand->misses)) ||
        !(demand->admissions = arena_array(arena, count, sizeof *demand->admissions)) ||
        !(demand->admitting_misses = arena_array(arena, count, sizeof *demand->admitting_misses)) ||
        !(demand->new_keys = arena_array(arena, count, sizeof *demand->new_keys)) ||
        !(demand->new_rows = arena_array(arena, count, sizeof *demand->new_rows)))
        return fail_no_memory(error);
    for (size_t c = 0, next = 0; c < demand->lookup_count; c++) {
        const struct key_lookup *lookup = demand->lookups[c];
        for (size_t i = 0; may_make_rows(demand, lookup->use) && i < lookup->count; i++) {
            if (lookup->rows[i] == NO_ROW) {
                admission_prefetch(&demand->variable->keyed->admission, lookup->keys[i]);
                demand->missing[next] = lookup->keys[i];
                demand->misses[next++] = (struct miss){&lookup->rows[i], lookup->use};
            }
        }
    }
    return id_groups_build(&demand->distinct, demand->missing, count, arena, error);
}

/* The first of a key's misses from which on it has a row, or NO_ROW. */
static uint32_t admitting_miss(const struct demand *demand, const struct id_group *key,
                               unsigned *pushes)
{
    for (uint32_t at = key->first;; at = demand->distinct.next[at]) {
        if (makes_row(demand, demand->misses[at].use, pushes))
            return at;
        if (at == key->last)
            return NO_ROW;
    }
}

static void choose_new_keys(struct demand *demand)
{
    for (size_t i = 0; i < demand->distinct.count; i++) {
        const struct id_group *key = &demand->distinct.groups[i];
        unsigned before = admission_get(&demand->variable->keyed->admission, key->id);
        unsigned pushes = before;
        uint32_t at = admitting_miss(demand, key, &pushes);
        if (at != NO_ROW || pushes != before)
            demand->admissions[demand->admission_count++] =
                (struct key_admission){key->id, at != NO_ROW, (uint8_t)pushes};
        if (at != NO_ROW) {
            demand->admitting_misses[demand->new_count] = at;
            demand->new_keys[demand->new_count++] = key->id;
        }
    }
}

static uint64_t rows_wanted(const struct demand *demand)
{
    return demand->variable->keyed->row_count + demand->new_count;
}

static bool is_over_share(const struct demand *demand)
{
    return demand->new_count && rows_wanted(demand) > demand->policy.share;
}

/* Works out what it wants, and which locks that needs. */
static bool assess(const struct resolution *resolution, struct demand *demand, struct error *error)
{
    look_up(resolution, demand);
    if (!demand->miss_count || demand->needs > resolution->level)
        return true;
    if (!list_misses(demand, resolution->arena, error))
        return false;
    choose_new_keys(demand);
    bool can_be_freed = demand->policy.evicts || policy_has_idle(&demand->policy);
    const struct key_table *table = &demand->variable->keyed->table;
    if (is_over_share(demand) ? can_be_freed : table->count + demand->new_count > table->capacity)
        need(demand, LEVEL_REARRANGE);
    return true;
}

/* How many rows it will evict. One whose own keys pass the share gets them all, until the sweep. */
static uint64_t rows_to_evict(const struct demand *demand)
{
    if (!demand->policy.evicts || !is_over_share(demand))
        return 0;
    uint64_t excess = rows_wanted(demand) - demand->policy.share;
    uint64_t spare = demand->policy.share / SPARE_SHARE;
    return (excess < demand->new_count ? excess : demand->new_count) +
           (spare < MOST_SPARE_ROWS ? spare : MOST_SPARE_ROWS);
}

static bool evict_idle(const struct resolution *resolution, const struct demand *demand,
                       struct error *error)
{
    if (!policy_has_idle(&demand->policy))
        return true;
    uint32_t end = demand->variable->keyed->table.end;
    uint32_t *rows =
        arena_array(resolution->arena, end < SWEEP_ROWS ? end : SWEEP_ROWS, sizeof *rows);
    if (!rows)
        return fail_no_memory(error);
    shard_evict(resolution->shard, demand->variable, rows,
                find_idle_rows(demand->variable, &demand->policy, rows));
    return true;
}

/* All that can fail. It may remove rows that already count as gone, and changes nothing else. */
static bool reserve(const struct resolution *resolution, struct demand *demand, struct error *error)
{
    struct keyed *keyed = demand->variable->keyed;
    const struct eviction_policy *policy = &demand->policy;
    if (!demand->new_count)
        return true;
    if (demand->needs == LEVEL_REARRANGE && is_over_share(demand) &&
        !evict_idle(resolution, demand, error))
        return false;
    if (is_over_share(demand) && !policy->evicts)
        return fail(
            error, ERROR_EXHAUSTED,
            "it is full: this shard has %" PRIu64 " rows, and %zu more would pass its share "
            "of a max_rows of %" PRIu64 "; raise that, delete keys or set when_full to evict",
            keyed->row_count, demand->new_count, policy->max_rows);
    uint64_t rows = rows_wanted(demand);
    if (is_over_share(demand)) {
        uint64_t named = demand->key_count < rows ? demand->key_count : rows;
        rows = keyed->row_count > policy->share ? keyed->row_count : policy->share;
        rows = named > rows ? named : rows;
    }
    uint64_t most = policy->share + (policy->share < UINT64_MAX ? keyed->strays : 0);
    if (!keyed_grow(&resolution->shard->store, resolution->batch, demand->variable,
                    rows + keyed->strays, most, error))
        return fail_within(error, "it has no room for %zu new keys", demand->new_count);
    demand->evicted =
        arena_array(resolution->arena, rows_to_evict(demand), sizeof *demand->evicted);
    return (demand->evicted &&
            key_table_expect(&keyed->table, demand->new_keys, demand->new_count)) ||
           fail_no_memory(error);
}

/* A push's rows are used at the step that it is about to take. */
static uint64_t note_of_use(const struct demand *demand)
{
    struct timestamp used = demand->policy.now;
    for (size_t c = 0; c < demand->lookup_count; c++)
        used.step += demand->lookups[c]->use == KEY_PUSH && !demand->lookups[c]->continues;
    return timestamp_as_note(used);
}

static void commit_keys(const struct resolution *resolution, struct demand *demand)
{
    struct key_change change = {.variable = demand->variable,
                                .removed = demand->evicted,
                                .now = note_of_use(demand),
                                .used = demand->rows,
                                .used_count = demand->used_count,
                                .admissions = demand->admissions,
                                .admission_count = demand->admission_count,
                                .new_rows = demand->new_rows,
                                .batch = resolution->batch};
    if (rows_to_evict(demand))
        change.removed_count =
            find_least_used_rows(demand->variable, &demand->policy, demand->rows, demand->key_count,
                                 demand->evicted, rows_to_evict(demand));
    if (change.used_count)
        shard_commit(resolution->shard, &(struct record){RECORD_KEYS, .keys = &change});
}

/* Gives each new row to the misses that named its key, from the one that admitted it on. */
static void hand_out_rows(const struct demand *demand)
{
    const struct id_group *key = demand->distinct.groups;
    for (size_t i = 0; i < demand->new_count; i++) {
        while (key->id != demand->new_keys[i])
            key++;
        uint32_t row = (uint32_t)demand->new_rows[i].row;
        for (uint32_t at = demand->admitting_misses[i];
             *demand->misses[at].row = row, at != key->last;)
            at = demand->distinct.next[at];
    }
}

static void place_lookups(struct demand *demand, bool using)
{
    for (size_t c = 0; c < demand->lookup_count; c++) {
        struct key_lookup *lookup = demand->lookups[c];
        if ((lookup->use != KEY_READ) == using) {
            lookup->rows = demand->rows + demand->key_count;
            demand->key_count += lookup->count;
        }
    }
}

static bool gather_demands(struct resolution *resolution, const struct key_lookups *lookups,
                           struct arena *arena)
{
    resolution->demands = arena_zeros(arena, lookups->count, sizeof(struct demand));
    size_t total = 0;
    for (size_t i = 0; i < lookups->count; i++)
        total += lookups->lookups[i]->count;
    uint32_t *rows = arena_array(arena, total, sizeof *rows);
    if (!resolution->demands || !rows)
        return false;
    for (size_t i = 0; i < lookups->count; i++) {
        if (is_first_on_variable(lookups, i))
            resolution->demands[resolution->count++] =
                (struct demand){lookups->lookups[i]->variable, &lookups->lookups[i]};
        resolution->demands[resolution->count - 1].lookup_count++;
    }
    for (size_t i = 0; i < resolution->count; i++) {
        struct demand *demand = &resolution->demands[i];
        demand->rows = rows;
        place_lookups(demand, true);
        demand->used_count = demand->key_count;
        place_lookups(demand, false);
        rows += demand->key_count;
    }
    return true;
}

/* If it returns true with *needs above its level, it has done nothing. */
static bool attempt(const struct resolution *resolution, enum lock_level *needs,
                    struct error *error)
{
    struct demand *first = resolution->demands;
    struct demand *end = first + resolution->count;
    for (struct demand *demand = first; demand < end; demand++) {
        demand->policy = policy_now(&resolution->shard->store, demand->variable);
        if (resolution->passes_limit && !demand->policy.evicts)
            demand->policy.share = UINT64_MAX;
        demand->needs = LEVEL_LOOK_UP;
        if (!assess(resolution, demand, error))
            return false;
        *needs = demand->needs > *needs ? demand->needs : *needs;
    }
    if (*needs > resolution->level)
        return true;
    for (struct demand *demand = first; demand < end; demand++)
        if (!reserve(resolution, demand, error))
            return fail_within(error, "variable '%s'", demand->variable->definition.name);
    for (struct demand *demand = first; demand < end; demand++) {
        commit_keys(resolution, demand);
        hand_out_rows(demand);
    }
    return true;
}

static void lock_indexes(const struct resolution *resolution, enum lock_action action)
{
    for (size_t i = 0; i < resolution->count; i++) {
        struct variable *variable = resolution->demands[i].variable;
        act_on(variable, &variable->keyed->index_lock, action);
    }
}

bool keys_resolve(struct shard *shard, struct batch *batch, struct key_lookups *lookups,
                  struct arena *arena, struct error *error)
{
    struct arena lists = {0}; /* of one attempt, since the next makes them all again */
    struct resolution resolution = {shard, batch, &lists, lookups->passes_limit, LEVEL_LOOK_UP};
    if (!gather_demands(&resolution, lookups, arena))
        return fail_no_memory(error);
    for (enum lock_level needs = LEVEL_LOOK_UP;; resolution.level = needs) {
        if (resolution.level == LEVEL_REARRANGE) {
            lock_rows(lookups, UNLOCK);
            lock_rows(lookups, EXCLUSIVE);
        }
        lock_indexes(&resolution, resolution.level == LEVEL_LOOK_UP ? SHARED : EXCLUSIVE);
        bool ok = attempt(&resolution, &needs, error);
        lock_indexes(&resolution, UNLOCK);
        arena_free(&lists);
        if (!ok || needs <= resolution.level)
            return ok;
    }
}
