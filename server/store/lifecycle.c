#include "server/store/lifecycle.h"

#include <stdlib.h>

#include "common/locks.h"
#include "common/random_id.h"
#include "server/store/keyed/keyed.h"
#include "server/store/keyed/space.h"
#include "server/store/pass.h"
#include "server/store/quota.h"

enum { STRIPE_BLOCK_ELEMENTS = 4096 }; /* a few microseconds of work for each lock taken */

struct variable *variable_new(const struct definition *definition)
{
    struct variable *variable = calloc(1, sizeof *variable);
    if (!variable)
        return NULL;
    variable->definition = *definition;
    static _Atomic uint64_t births;
    variable->birth = ++births;
    variable->key_seed = definition->keyed ? random_id() : 0;
    variable->scan_tag = definition->keyed ? random_id() : 0;
    variable->references = 1;
    variable->arrays.width = definition->width;
    variable->arrays.storage = dtype_half(definition->dtype);
    variable->progress.optimizer = definition->optimizer;
    pthread_mutex_init(&variable->progress_mutex, NULL);
    fair_rwlock_init(&variable->all_stripes);
    fair_rwlock_init(&variable->turn);
    changes_init(&variable->changes);
    return variable;
}

// NOLINTNEXTLINE(misc-no-recursion): a guest has no guests of its own
void passage_free(struct store *store, struct passage *passage)
{
    if (!passage)
        return;
    row_index_free(&passage->leaving);
    if (passage->guest)
        variable_release(store, passage->guest);
    free(passage);
}

// NOLINTNEXTLINE(misc-no-recursion): a guest has no guests of its own
void variable_forget_move(struct store *store, struct variable *variable)
{
    for (struct passage *passage; (passage = variable->passages); passage_free(store, passage))
        variable->passages = passage->next;
    row_index_free(&variable->next_index);
    variable->has_next_index = false;
}

// NOLINTNEXTLINE(misc-no-recursion): a guest has no guests of its own
void variable_release(struct store *store, struct variable *variable)
{
    if (atomic_fetch_sub(&variable->references, 1) != 1)
        return;
    variable_forget_move(store, variable);
    allocations_release(store->config.device, variable->allocations);
    if (variable->keyed)
        keyed_free(store, variable->keyed);
    store->memory.used_bytes -=
        variable->bytes + variable->overhead_bytes + variable->alterer.bytes;
    changes_forget(&variable->changes);
    row_index_free(&variable->index);
    free(variable->stripes);
    free(variable);
}

bool variable_build_index(struct store *store, struct variable *variable,
                          const struct cluster_map *map, uint64_t rows, struct row_index *index,
                          struct error *error)
{
    const struct definition *definition = &variable->definition;

    /* Counting this shard's rows exactly takes long for an absurd shape, so estimate first. */
    uint64_t share = rows / map->shard_count * variable_arrays(variable).row_bytes;
    if (!placement_on_one_shard(definition->placement, map) &&
        store->config.shard < map->shard_count && share / 2 > store->memory.limit_bytes &&
        !memory_check_fits(&store->memory, share, error))
        return false;
    return row_index_build(index, &variable->index, definition->placement, map, store->config.shard,
                           rows) ||
           fail_no_memory(error);
}

bool variable_plan(struct store *store, struct variable *variable, struct error *error)
{
    struct row_index index = {0};
    if (!variable->definition.keyed &&
        !variable_build_index(store, variable, &store->config.map, variable->definition.rows,
                              &index, error))
        return false;
    variable->index = index;
    return true;
}

static bool allocate_rows(struct store *store, struct variable *variable, uint64_t rows,
                          struct error *error)
{
    uint64_t bytes = variable_array_bytes(variable, rows);
    uint64_t more = bytes > variable->bytes ? bytes - variable->bytes : 0;
    if (!memory_reserve(&store->memory, more, error))
        return false;
    struct device *device = store->config.device;
    struct batch *batch = device->begin(device, error);
    bool ok = batch && variable_grow_arrays(batch, variable, rows, error);
    if (batch)
        device->end(batch);
    if (ok)
        variable->bytes += more;
    else
        store->memory.used_bytes -= more;
    return ok;
}

bool variable_make_stripes(struct variable *variable)
{
    variable->stripe_shift = rows_shift_within(STRIPE_BLOCK_ELEMENTS, variable->definition.width);
    if (variable->definition.push_rules.whole_tensor)
        variable->stripe_shift = WHOLE_BLOCK_SHIFT;
    size_t count = 1;
    while (count < MAX_STRIPES &&
           (variable->keyed || count << variable->stripe_shift < variable->index.stored_rows))
        count *= 2;
    variable->stripe_count = count;
    variable->stripes = aligned_alloc(alignof(struct stripe), count * sizeof(struct stripe));
    for (size_t i = 0; variable->stripes && i < count; i++)
        fair_rwlock_init(&variable->stripes[i].lock);
    return variable->stripes;
}

bool variable_allocate(struct store *store, struct variable *variable, struct error *error)
{
    bool keyed = variable->definition.keyed;
    uint64_t rows = variable->index.stored_rows;
    uint64_t bytes = keyed ? 0 : variable_array_bytes(variable, rows);
    if (!quota_claim(store, variable, 0, error) ||
        !memory_check_fits(&store->memory, bytes + store->config.overhead_bytes, error) ||
        !memory_reserve(&store->memory, store->config.overhead_bytes, error))
        return false;
    variable->overhead_bytes = store->config.overhead_bytes;
    return (keyed ? keyed_new(store, variable, error)
                  : allocate_rows(store, variable, rows, error)) &&
           (variable_make_stripes(variable) || fail_no_memory(error));
}

bool variable_initialize(struct store *store, struct variable *variable, struct error *error)
{
    struct device *device = store->config.device;
    struct batch *batch = device->begin(device, error);
    if (!batch)
        return false;
    pass_start_fill(batch, pass_over_all(variable));
    device->end(batch);
    return true;
}

/* It has more rows to lock than it had. */
static bool renew_stripes(struct variable *variable, struct error *error)
{
    struct variable draft = {variable->definition, .index = variable->next_index};
    if (!variable_make_stripes(&draft))
        return fail_no_memory(error);
    free(variable->stripes);
    variable->stripes = draft.stripes;
    variable->stripe_count = draft.stripe_count;
    return true;
}

bool variable_plan_index(struct store *store, struct variable *variable,
                         const struct cluster_map *map, uint64_t rows, struct error *error)
{
    struct row_index *next = &variable->next_index;
    if (!variable_build_index(store, variable, map, rows, next, error))
        return false;
    variable->has_next_index = next->stored_rows <= variable->index.stored_rows ||
                               (allocate_rows(store, variable, next->stored_rows, error) &&
                                renew_stripes(variable, error));
    if (!variable->has_next_index)
        row_index_free(next);
    return variable->has_next_index;
}

bool variable_plan_next(struct store *store, struct variable *variable, struct error *error)
{
    return variable->keyed || variable->has_next_index ||
           variable_plan_index(store, variable, &store->next_map, variable->definition.rows, error);
}
