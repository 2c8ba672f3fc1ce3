#include "server/store/keyed/shrinking.h"

#include "server/store/keyed/packing.h"
#include "server/store/keyed/space.h"

enum {
    LEAST_GAIN_BYTES = 256 << 10,
    CUT_BYTES = 32 << 20, /* that go back to the system under one hold of the lock */
    REVIEW_STEPS = 64,    /* holds of the lock in one review */

    /* The wait doubles each time that a table soon needs its memory again. */
    WAIT_SECONDS = 2,
    MOST_DOUBLINGS = 5,
    SOON_SECONDS = 120
};

enum step_result { STEP_MORE, STEP_PINNED, STEP_DONE, STEP_NO_MEMORY };

/* A quarter more than growing would give it, so neither growing nor churning ever sets it off. */
static bool is_oversized(const struct store *store, struct variable *variable, uint64_t rows)
{
    if (variable->bytes <= LEAST_GAIN_BYTES)
        return false;
    uint64_t fair = rows + rows / 4 + 1 + keyed_spare_rows(store->config.device, variable, rows);
    return variable->bytes > keyed_bytes_for(variable, fair) + LEAST_GAIN_BYTES;
}

static bool is_due(const struct store *store, struct variable *variable)
{
    struct keyed *keyed = variable->keyed;
    struct shrinking *shrinking = &keyed->shrinking;
    double now = store->config.clock();
    if (shrinking->bytes && variable->bytes > shrinking->bytes) {
        unsigned more = shrinking->doublings + (shrinking->doublings < MOST_DOUBLINGS);
        shrinking->doublings = now - shrinking->ended < SOON_SECONDS ? more : 0;
        shrinking->bytes = 0;
    }
    uint64_t rows = keyed->row_count, peak = atomic_exchange(&keyed->peak_rows, 0);
    if (!is_oversized(store, variable, peak > rows ? peak : rows))
        shrinking->due = 0;
    else if (!shrinking->due)
        shrinking->due = now + (WAIT_SECONDS << shrinking->doublings);
    return shrinking->due && now >= shrinking->due;
}

/* Rows move first, then the arrays are cut, and then the index. Keys may come and go in between. */
static enum step_result step(struct store *store, struct batch *batch, struct variable *variable)
{
    struct keyed *keyed = variable->keyed;
    struct key_table *table = &keyed->table;
    if (keyed->pins)
        return STEP_PINNED;
    key_table_lower_end(table);
    if (keyed->sweep_from >= table->end)
        keyed->sweep_from = 0;
    uint64_t kept = (uint64_t)table->count + table->count / 8 + 1;
    kept = kept < table->capacity ? kept : table->capacity;
    /* A little too much is left alone, or a table that is draining would never be done. */
    if (variable->bytes <= keyed_bytes_for(variable, kept + kept / 16))
        return key_table_shrink_index(table) ? STEP_MORE : STEP_DONE;
    if (table->end > kept)
        return keyed_pack(batch, variable, (uint32_t)kept) ? STEP_MORE : STEP_NO_MEMORY;
    uint64_t cut = CUT_BYTES / (variable_arrays(variable).row_bytes + KEY_TABLE_ROW_BYTES) + 1;
    if (!batch->device->grows_by_copying && table->capacity - kept > cut)
        kept = table->capacity - cut;
    return keyed_shrink(store, batch, variable, kept) ? STEP_MORE : STEP_NO_MEMORY;
}

static enum step_result take_steps(struct store *store, struct variable *variable)
{
    struct device *device = store->config.device;
    struct batch *batch = device->begin(device, &(struct error){0});
    if (!batch)
        return STEP_NO_MEMORY;
    enum step_result result = STEP_MORE;
    for (size_t i = 0; result == STEP_MORE && i < REVIEW_STEPS; i++) {
        pthread_rwlock_wrlock(&variable->keyed->rows_lock);
        result = step(store, batch, variable);
        pthread_rwlock_unlock(&variable->keyed->rows_lock);
    }
    device->end(batch);
    return result;
}

void keyed_review_size(struct store *store, struct variable *variable)
{
    struct shrinking *shrinking = &variable->keyed->shrinking;
    if (store->is_moving || variable->keyed->strays) /* both go through the rows in order */
        return;
    shrinking->under_way = shrinking->under_way || is_due(store, variable);
    if (!shrinking->under_way || variable->keyed->pins)
        return;
    enum step_result result = take_steps(store, variable);
    if (result == STEP_MORE || result == STEP_PINNED)
        return;
    /* After a failure too, so that it waits before it tries again. */
    *shrinking = (struct shrinking){.ended = store->config.clock(),
                                    .bytes = variable->bytes,
                                    .doublings = shrinking->doublings};
    if (store->memory.trim) /* an idle allocator would keep the index's old parts */
        store->memory.trim(0);
}
