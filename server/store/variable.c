#include "server/store/variable.h"

#include <stdlib.h>
#include <string.h>

enum {
    STRIPE_BLOCK_ELEMENTS = 4096, /* a few microseconds of work for each lock taken */
    FILL_TASK_ELEMENTS = 1 << 20,
    /* Arrays a multiple of 4 KiB apart would fight over the same cache sets. */
    STAGGER_BYTES = 17 * 64,
    STAGGER_FROM_BYTES = 64 << 10
};

struct variable *variable_new(const struct definition *definition)
{
    struct variable *variable = calloc(1, sizeof *variable);
    if (!variable)
        return NULL;
    variable->definition = *definition;
    variable->references = 1;
    variable->progress.optimizer = definition->optimizer;
    pthread_mutex_init(&variable->progress_mutex, NULL);
    return variable;
}

void variable_release(struct store *store, struct variable *variable)
{
    if (atomic_fetch_sub(&variable->references, 1) != 1)
        return;
    memory_free(&store->memory, variable->weights, variable->bytes);
    row_index_free(&variable->index);
    free(variable->stripes);
    free(variable);
}

static enum precision precision_of(enum dtype dtype)
{
    return dtype == DTYPE_F64 ? PRECISION_F64 : PRECISION_F32;
}

static bool make_stripes(struct variable *variable)
{
    variable->stripe_shift = rows_shift_within(STRIPE_BLOCK_ELEMENTS, variable->definition.width);
    size_t count = 1;
    while (count < MAX_STRIPES && count << variable->stripe_shift < variable->local_rows)
        count *= 2;
    variable->stripe_count = count;
    variable->stripes = aligned_alloc(alignof(struct stripe), count * sizeof(struct stripe));
    for (size_t i = 0; variable->stripes && i < count; i++)
        fair_rwlock_init(&variable->stripes[i].lock);
    return variable->stripes;
}

struct fill {
    const struct store_config *config;
    const struct variable *variable;
    struct slot_spec slots[MAX_SLOTS];
    size_t slot_count;
    uint64_t task_rows;
};

/* Zeros are written too: a page that is first read and then written does not become a huge one. */
static void fill_rows(const void *context, size_t task)
{
    const struct fill *fill = context;
    const struct variable *variable = fill->variable;
    const struct definition *definition = &variable->definition;
    enum precision precision = precision_of(definition->dtype);
    uint64_t begin = task * fill->task_rows;
    uint64_t end = begin + fill->task_rows;
    struct run_cursor runs = {definition->placement, &fill->config->map, fill->config->shard, begin,
                              end < definition->rows ? end : definition->rows};
    for (uint64_t count; (count = run_cursor_next(&runs, UINT64_MAX));) {
        uint64_t row = runs.row - count;
        size_t at = row_index_local(&variable->index, row) * row_bytes(variable_format(variable));
        initialize_rows(&definition->init, precision, definition->width, row, count,
                        (char *)variable->weights + at);
        for (size_t s = 0; s < fill->slot_count; s++) {
            struct initializer start = {.kind = INIT_CONSTANT, .value = fill->slots[s].start};
            initialize_rows(&start, precision, definition->width, row, count,
                            (char *)variable->slots[s] + at);
        }
    }
}

static bool allocate_arrays(struct store *store, struct variable *variable, size_t slot_count,
                            struct error *error)
{
    const struct definition *definition = &variable->definition;
    const struct cluster_map *map = &store->config.map;
    size_t bytes_per_row = row_bytes(variable_format(variable));

    /* Counting this shard's rows exactly takes long for an absurd shape, so estimate first. */
    uint64_t share = definition->rows / map->shard_count * bytes_per_row * (1 + slot_count);
    if (!placement_on_one_shard(definition->placement, map) &&
        share / 2 > store->memory.limit_bytes && !memory_check_fits(&store->memory, share, error))
        return false;
    if (!row_index_init(&variable->index, definition->placement, map, store->config.shard,
                        definition->rows))
        return fail_no_memory(error);
    variable->local_rows = row_index_local(&variable->index, definition->rows);

    size_t array_bytes = variable->local_rows * bytes_per_row;
    size_t stride = (array_bytes + 63) / 64 * 64;
    if (array_bytes >= STAGGER_FROM_BYTES)
        stride += STAGGER_BYTES;
    variable->bytes = stride * slot_count + array_bytes;
    variable->weights = memory_allocate(&store->memory, variable->bytes, error);
    for (size_t s = 0; variable->weights && s < slot_count; s++)
        variable->slots[s] = (char *)variable->weights + (s + 1) * stride;
    return variable->weights;
}

bool variable_fill(struct store *store, struct variable *variable, struct error *error)
{
    const struct definition *definition = &variable->definition;
    enum precision precision = precision_of(definition->dtype);
    variable->kernels = definition->locking == LOCKING_LOCK_FREE
                            ? atomic_kernels[precision]
                            : store->config.instruction_set->kernels[precision];

    struct fill fill = {.config = &store->config, .variable = variable};
    fill.slot_count = optimizer_slots(&definition->optimizer, fill.slots);
    if (!allocate_arrays(store, variable, fill.slot_count, error))
        return false;
    if (!make_stripes(variable))
        return fail_no_memory(error);
    fill.task_rows = UINT64_C(1) << rows_shift_within(FILL_TASK_ELEMENTS, definition->width);
    if (variable->local_rows)
        workers_run(store->workers, fill_rows, &fill,
                    (definition->rows + fill.task_rows - 1) / fill.task_rows);
    return true;
}

void *variable_array(const struct variable *variable, const char *name, struct error *error)
{
    if (!name || !name[0])
        return variable->weights;
    struct slot_spec slots[MAX_SLOTS];
    size_t count = optimizer_slots(&variable->definition.optimizer, slots);
    for (size_t s = 0; s < count; s++)
        if (strcmp(slots[s].name, name) == 0)
            return variable->slots[s];
    error_set(error, ERROR_INVALID, "it has no slot '%s'", name);
    return NULL;
}

struct coefficients variable_begin_step(struct variable *variable, const double *lr)
{
    pthread_mutex_lock(&variable->progress_mutex);
    variable->progress.step++;
    struct progress now = variable->progress;
    pthread_mutex_unlock(&variable->progress_mutex);

    if (lr)
        now.optimizer.option[OPTION_LR] = *lr;
    struct push_facts facts = {now.optimizer.option, now.step,
                               variable->definition.locking != LOCKING_MUTEX};
    struct coefficients coefficients = {0};
    now.optimizer.rule->prepare(&facts, &coefficients);
    return coefficients;
}

bool variable_change_options(struct variable *variable, const struct option_change *change,
                             struct error *error)
{
    pthread_mutex_lock(&variable->progress_mutex);
    struct progress *progress = &variable->progress;
    uint64_t revision = change->revision ? change->revision : progress->revision + 1;
    bool newer = revision >= progress->revision;
    bool ok =
        !newer || optimizer_change(&progress->optimizer, change->options, change->count, error);
    if (ok && newer)
        progress->revision = revision;
    pthread_mutex_unlock(&variable->progress_mutex);
    return ok;
}

struct progress variable_progress(struct variable *variable)
{
    pthread_mutex_lock(&variable->progress_mutex);
    struct progress progress = variable->progress;
    pthread_mutex_unlock(&variable->progress_mutex);
    return progress;
}
