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

/* Through a stand-in with the next index, since descriptions read the variable's own. */
static bool fill_new_rows(struct store *store, struct variable *variable, struct error *error)
{
    struct variable *grown = variable_new(&variable->definition);
    if (!grown)
        return fail_no_memory(error);
    grown->arrays = variable->arrays;
    grown->index = variable->next_index;
    struct device *device = store->config.device;
    struct batch *batch =
        variable_make_stripes(grown) || fail_no_memory(error) ? device->begin(device, error) : NULL;
    uint64_t had = variable->index.row_count;
    if (batch) {
        pass_start_fill(batch, (struct pass){grown, .has_run = true, .run_first = had,
                                             .run_count = grown->index.row_count - had});
        device->end(batch);
    }
    grown->index = (struct row_index){0};
    variable_release(store, grown);
    return batch;
}

bool growth_prepare(struct store *store, struct variable *variable, struct error *error)
{
    pthread_mutex_lock(&variable->progress_mutex);
    uint64_t rows = variable->progress.pending.edit.rows;
    store->memory.used_bytes -= variable->alterer.bytes;
    variable->alterer.bytes = 0;
    pthread_mutex_unlock(&variable->progress_mutex);
    variable_give_up_move(store, variable); /* its guests point into the arrays */
    bool ok = variable_plan_index(store, variable, &store->config.map, rows, error) &&
              fill_new_rows(store, variable, error);
    if (!ok)
        variable_forget_move(store, variable);
    return ok;
}

/* Descriptions and quotas read a variable under the catalog's lock, without a reference. */
void growth_apply(struct store *store, struct variable *variable)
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
    changes_forget(&variable->changes); /* there are no stamps for the new rows */
    variable->changes.rewrites++;
}
