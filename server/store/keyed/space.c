#include "server/store/keyed/space.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/locks.h"
#include "server/store/quota.h"

enum { GROWTH_BYTES = 32 << 20 };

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
    return ok && (!definition_admits(&variable->definition) ||
                  admission_init(&keyed->admission, waiting) || fail_no_memory(error));
}

void keyed_free(struct store *store, struct keyed *keyed)
{
    store->keyed_variables--;
    key_table_free(&keyed->table);
    admission_free(&keyed->admission);
    free(keyed);
}
