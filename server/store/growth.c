#include "server/store/growth.h"

#include "server/store/freeze.h"
#include "server/store/moving.h"
#include "server/store/pass.h"
#include "server/store/quota.h"
#include "server/store/redefinition.h"

static uint64_t excess(uint64_t bytes, uint64_t over)
{
    return bytes > over ? bytes - over : 0;
}

bool growth_cost(struct store *store, struct variable *variable, uint64_t rows,
                 struct alteration_cost *cost, struct error *error)
{
    struct row_index index;
    if (!variable_build_index(store, variable, &store->config.map, rows, &index, error))
        return false;
    *cost = (struct alteration_cost){
        excess(variable_array_bytes(variable, index.stored_rows), variable->bytes),
        excess(variable_array_bytes(variable, rows), quota_bytes_of(store, variable, 0))};
    row_index_free(&index);
    return true;
}

bool growth_prepare(struct store *store, struct variable *variable, struct error *error)
{
    pthread_mutex_lock(&variable->progress_mutex);
    uint64_t rows = variable->progress.pending.edit.rows;
    store->memory.used_bytes -= variable->alterer.bytes;
    variable->alterer.bytes = 0;
    pthread_mutex_unlock(&variable->progress_mutex);
    variable_give_up_move(store, variable); /* its guests point into the arrays */
    return variable_plan_index(store, variable, &store->config.map, rows, error);
}

/* Descriptions and quotas read a variable under the catalog's lock, without a reference. */
static void take_next_index(struct store *store, struct variable *variable)
{
    pthread_rwlock_wrlock(&store->catalog_lock);
    definition_grow(&variable->definition, variable->next_index.id_count, &(struct error){0});
    struct row_index before = variable->index;
    variable->index = variable->next_index;
    variable->next_index = before;
    variable->claimed_bytes = quota_bytes_of(store, variable, 0);
    variable->claimed_more = 0;
    pthread_rwlock_unlock(&store->catalog_lock);
    variable_forget_move(store, variable);
}

void growth_apply(struct store *store, struct batch *batch, struct variable *variable)
{
    uint64_t had = variable->index.row_count;
    take_next_index(store, variable);
    changes_forget(&variable->changes); /* there are no stamps for the new rows */
    variable->changes.rewrites++;
    pass_start_fill(batch, (struct pass){variable, .has_run = true, .run_first = had,
                                         .run_count = variable->index.row_count - had});
    batch->device->finish(batch);
}
