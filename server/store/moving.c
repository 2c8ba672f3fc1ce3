#include "server/store/moving.h"

#include <stdlib.h>

#include "server/store/keyed/keyed.h"

size_t variable_row_weight(struct variable *variable)
{
    return variable_arrays(variable).row_bytes + (variable->keyed ? KEY_TABLE_ROW_BYTES : 0);
}

static void weigh_keys(struct variable *variable, struct weight *weight)
{
    struct keyed *keyed = variable->keyed;
    const struct store_config *config = &keyed->store->config;
    size_t row_bytes = variable_row_weight(variable);
    keyed_hold(keyed);
    for (uint32_t partition = 0; partition < PARTITION_COUNT; partition++)
        if (config->map.owners[partition] == config->shard)
            weight->partition_bytes[partition] += keyed->by_partition[partition] * row_bytes;
    keyed_release(keyed);
    weight->base_bytes += keyed_bytes_for(variable, 1);
}

static void weigh_blocks(struct variable *variable, struct weight *weight)
{
    const struct definition *definition = &variable->definition;
    size_t row_bytes = variable_row_weight(variable);
    uint64_t block_rows = UINT64_C(1) << definition->placement.block_shift;
    for (uint64_t id = 0, left; id < definition->rows; id += block_rows) {
        left = definition->rows - id;
        if (row_index_has(&variable->index, id))
            weight->partition_bytes[placement_partition(definition->placement, id)] +=
                (left < block_rows ? left : block_rows) * row_bytes;
    }
}

bool store_weigh(struct store *store, struct weight *weight)
{
    struct variable_list list;
    *weight = (struct weight){0};
    if (!catalog_acquire_all(store, &list))
        return false;
    for (size_t i = 0; i < list.count; i++)
        (list.variables[i]->keyed ? weigh_keys : weigh_blocks)(list.variables[i], weight);
    weight->base_bytes += list.count * store->config.overhead_bytes;
    variable_list_release(store, &list);
    return true;
}

/* For the blocks that go from the one to the other. Those that `places` has keep their places. */
static bool index_moving(const struct store *store, const struct definition *definition,
                         uint32_t source, uint32_t target, const struct row_index *places,
                         struct row_index *index)
{
    struct cluster_map moving;
    cluster_map_between(&store->config.map, &store->next_map, source, target, &moving);
    return row_index_build(index, places, definition->placement, &moving, target, definition->rows);
}

struct passage *passage_to(const struct store *store, const struct variable *variable,
                           uint32_t target, struct error *error)
{
    struct passage *passage = calloc(1, sizeof *passage);
    if (passage &&
        (variable->keyed || index_moving(store, &variable->definition, store->config.shard, target,
                                         &(struct row_index){0}, &passage->leaving)))
        return passage;
    free(passage);
    (void)fail_no_memory(error);
    return NULL;
}

static bool add_guest(struct store *store, const struct variable *host, uint32_t source,
                      struct passage *passage)
{
    struct variable *guest = passage->guest = variable_new(&host->definition);
    if (!guest)
        return false;
    guest->serial = host->serial;
    guest->guest_from = source + 1;
    guest->arrays = host->arrays;
    return index_moving(store, &host->definition, source, store->config.shard, &host->next_index,
                        &guest->index) &&
           variable_make_stripes(guest);
}

struct passage *passage_from(struct store *store, const struct variable *variable, uint32_t source,
                             struct error *error)
{
    struct passage *passage = calloc(1, sizeof *passage);
    if (passage && (variable->keyed || add_guest(store, variable, source, passage)))
        return passage;
    passage_free(store, passage);
    (void)fail_no_memory(error);
    return NULL;
}

void variable_put_passage(struct store *store, struct variable *variable, uint32_t peer,
                          struct passage *passage)
{
    struct passage **link = &variable->passages;
    while (*link && (*link)->peer != peer)
        link = &(*link)->next;
    struct passage *replaced = *link, *rest = replaced ? replaced->next : NULL;
    *link = passage ? passage : rest;
    if (passage) {
        passage->next = rest;
        passage->peer = peer;
    }
    passage_free(store, replaced);
}

void variable_give_up_move(struct store *store, struct variable *variable)
{
    if (!store->is_moving)
        return;
    variable_forget_move(store, variable);
    if (variable->keyed)
        keyed_expect_strays(variable->keyed);
    else
        variable->is_untidy |= variable->capacity > variable->index.stored_rows;
}

void store_begin_move(struct store *store, const struct cluster_map *next)
{
    store->next_map = *next;
    store->is_moving = true;
    store->gives_rows = cluster_map_count(next, store->config.shard) < store->partition_count;
}

/* A cursor that went on would miss the rows that have come, so followers and scans start over. */
static void switch_variable(struct store *store, struct variable *variable)
{
    changes_forget(&variable->changes);
    if (variable->keyed) {
        variable->scan_tag = mix_bits(variable->scan_tag + store->config.map.epoch);
        keyed_recount(variable->keyed);
        return;
    }
    struct row_index before = variable->index;
    variable->is_untidy |= before.row_count != variable->next_index.row_count;
    variable->index = variable->next_index;
    variable->next_index = before;
}

void store_end_move(struct store *store, bool switches)
{
    pthread_rwlock_wrlock(&store->catalog_lock);
    if (switches)
        store_place(store, &store->next_map, store->config.shard);
    for (size_t i = 0; i < store->variable_count; i++) {
        if (switches)
            switch_variable(store, store->variables[i]);
        variable_give_up_move(store, store->variables[i]);
    }
    while (!switches && !store_is_in_map(store) && store->variable_count)
        catalog_remove(store, store->variables[store->variable_count - 1]);
    pthread_rwlock_unlock(&store->catalog_lock);
    store->is_untidy = true; /* first, for whoever waits for both to end */
    store->is_moving = store->gives_rows = false;
}
