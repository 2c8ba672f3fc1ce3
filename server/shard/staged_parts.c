#include "server/shard/staged_parts.h"

#include <stdlib.h>
#include <string.h>

#include "server/shard/commit.h"
#include "server/store/catalog.h"

struct cutter {
    const struct store *store;
    uint32_t destination;
    struct staged_item **end; /* of the parts so far */
    const struct staged_item *item;
    struct placement placement;
    size_t row_bytes;
};

/* Like the item, but with space for that many rows. NULL if memory has run out. */
static struct staged_item *add_part(struct cutter *cutter, size_t rows)
{
    const struct staged_item *item = cutter->item;
    size_t id_count = item->ids ? rows : 0;
    size_t bytes = sizeof *item + id_count * sizeof(int64_t) + rows * cutter->row_bytes;
    struct staged_item *part = malloc(bytes);
    if (!part)
        return NULL;
    *part = *item;
    part->next = NULL;
    part->bytes = bytes;
    part->work_bytes = rows ? item->work_bytes / item->row_count * rows : 0;
    part->row_count = rows;
    part->ids = item->ids ? (int64_t *)(part + 1) : NULL;
    part->values = (char *)((int64_t *)(part + 1) + id_count);
    *cutter->end = part;
    cutter->end = &part->next;
    return part;
}

static bool is_for_destination(const struct cutter *cutter, int64_t id)
{
    return placement_shard(cutter->placement, &cutter->store->next_map, (uint64_t)id) ==
           cutter->destination;
}

static bool cut_by_ids(struct cutter *cutter)
{
    const struct staged_item *item = cutter->item;
    size_t count = 0, bytes = cutter->row_bytes;
    for (size_t i = 0; i < item->row_count; i++)
        count += is_for_destination(cutter, item->ids[i]);
    struct staged_item *part = add_part(cutter, count);
    for (size_t i = 0, kept = 0; part && i < item->row_count; i++) {
        if (!is_for_destination(cutter, item->ids[i]))
            continue;
        ((int64_t *)part->ids)[kept] = item->ids[i];
        memcpy((char *)part->values + kept++ * bytes, item->values + i * bytes, bytes);
    }
    return part;
}

static bool add_run(struct cutter *cutter, uint64_t first_id, uint64_t count, const char *values)
{
    struct staged_item *part = add_part(cutter, count);
    if (!part)
        return false;
    part->has_range = cutter->placement.block_shift != WHOLE_BLOCK_SHIFT || cutter->item->has_range;
    part->begin = first_id;
    part->end = first_id + count;
    memcpy((char *)part->values, values, count * cutter->row_bytes);
    return true;
}

/* Only rows with consecutive ids are sure to be a run on the destination too. */
static bool cut_into_runs(struct cutter *cutter, uint64_t variable_rows)
{
    const struct store *store = cutter->store;
    const struct staged_item *item = cutter->item;
    struct staged_item **first = cutter->end;
    struct run_cursor own = {cutter->placement, &store->config.map, store->config.shard,
                             item->has_range ? item->begin : 0,
                             item->has_range ? item->end : variable_rows};
    const char *values = item->values;
    for (uint64_t count; (count = run_cursor_next(&own, UINT64_MAX));
         values += count * cutter->row_bytes) {
        uint64_t begin = own.row - count;
        struct run_cursor its = {cutter->placement, &store->next_map, cutter->destination, begin,
                                 own.row};
        for (uint64_t rows; (rows = run_cursor_next(&its, UINT64_MAX));)
            if (!add_run(cutter, its.row - rows, rows,
                         values + (its.row - rows - begin) * cutter->row_bytes))
                return false;
    }
    return *first || add_run(cutter, 0, 0, values);
}

/* A shard that gets no row of a spread variable gets an empty part, so that it counts the step. */
static bool cut(struct cutter *cutter, struct store *store)
{
    const struct staged_item *item = cutter->item;
    if (item->is_lost)
        return cutter->destination == store->config.shard || add_part(cutter, 0);
    struct variable *variable = catalog_acquire_serial(store, item->name, item->serial);
    if (!variable)
        return true;
    cutter->placement = variable->definition.placement;
    cutter->row_bytes = row_bytes(variable_format(variable));
    struct staged_item **parts = cutter->end;
    bool ok = !placement_has_shard(cutter->placement, &store->next_map, cutter->destination) ||
              (item->ids ? cut_by_ids(cutter) : cut_into_runs(cutter, variable->definition.rows));
    for (struct staged_item *part = *parts; part; part = part->next) /* it may have been renamed */
        memcpy(part->name, variable->definition.name, sizeof part->name);
    variable_release(store, variable);
    return ok;
}

struct staged_parcel *staged_parcels_add(struct staged_parcel **parcels, uint64_t instance,
                                         uint64_t applied)
{
    struct staged_parcel *parcel = malloc(sizeof *parcel);
    if (parcel) {
        *parcel = (struct staged_parcel){*parcels, instance, applied};
        *parcels = parcel;
    }
    return parcel;
}

bool staged_parcels_cut(struct shard *shard, uint32_t destination, struct staged_parcel **parcels)
{
    const struct staged_group *group;
    TAILQ_FOREACH(group, &shard->staging.groups, by_use) {
        struct staged_parcel *parcel = staged_parcels_add(parcels, group->instance, group->applied);
        if (!parcel)
            return false;
        struct cutter cutter = {&shard->store, destination, &parcel->items};
        for (cutter.item = group->items; cutter.item; cutter.item = cutter.item->next)
            if (!cut(&cutter, &shard->store))
                return false;
    }
    return true;
}

static bool address(struct store *store, struct staged_item *item, struct error *error)
{
    item->is_next = true;
    if (item->is_lost)
        return true;
    struct variable *variable = catalog_acquire(store, item->name, error);
    if (!variable)
        return false;
    item->serial = variable->serial;
    if (!item->ids)
        item->run_first = row_index_ordinal(&variable->next_index, item->begin);
    variable_release(store, variable);
    return true;
}

bool staged_parcels_address(struct shard *shard, struct staged_parcel *parcels, struct error *error)
{
    for (struct staged_parcel *parcel = parcels; parcel; parcel = parcel->next) {
        pthread_mutex_lock(&shard->staging.mutex);
        parcel->group = staging_use(&shard->staging, parcel->instance, shard->store.config.clock());
        if (parcel->group)
            parcel->group->users--;
        pthread_mutex_unlock(&shard->staging.mutex);
        if (!parcel->group)
            return fail_no_memory(error);
        for (struct staged_item *item = parcel->items; item; item = item->next)
            if (!address(&shard->store, item, error))
                return false;
    }
    return true;
}

void staged_parcels_deliver(struct shard *shard, struct staged_parcel *parcels)
{
    for (struct staged_parcel *parcel = parcels; parcel; parcel = parcel->next) {
        for (const struct staged_item *item = parcel->items; item; item = item->next)
            memory_count_staged(&shard->store.memory, staged_cost(item));
        if (parcel->items)
            shard_commit(shard,
                         &(struct record){RECORD_STAGE, .staged = {parcel->group, parcel->items}});
        parcel->items = NULL;
        struct applied_step applied = {parcel->group, parcel->applied};
        if (applied.step > parcel->group->applied)
            shard_commit(shard, &(struct record){RECORD_MARKS_ONLY, .applied = &applied});
    }
}

void staged_parcels_free(struct staged_parcel *parcels)
{
    for (struct staged_parcel *next; parcels; parcels = next) {
        next = parcels->next;
        for (struct staged_item *item; (item = parcels->items); free(item))
            parcels->items = item->next;
        free(parcels);
    }
}
