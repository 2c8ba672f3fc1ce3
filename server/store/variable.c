#include "server/store/variable.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/store/keyed/keyed.h"
#include "server/store/pass.h"

enum {
    STRIPE_BLOCK_ELEMENTS = 4096, /* a few microseconds of work for each lock taken */
    STAGGER_FROM_BYTES = 64 << 10
};

struct variable *variable_new(const struct definition *definition)
{
    struct variable *variable = calloc(1, sizeof *variable);
    if (!variable)
        return NULL;
    variable->definition = *definition;
    variable->references = 1;
    variable->arrays.width = definition->width;
    variable->arrays.storage = dtype_half(definition->dtype);
    variable->progress.optimizer = definition->optimizer;
    pthread_mutex_init(&variable->progress_mutex, NULL);
    fair_rwlock_init(&variable->all_stripes);
    changes_init(&variable->changes);
    return variable;
}

void variable_release(struct store *store, struct variable *variable)
{
    if (atomic_fetch_sub(&variable->references, 1) != 1)
        return;
    if (variable->keyed)
        keyed_free(store, variable->keyed);
    else
        memory_free(&store->memory, variable->arrays.weights, variable->bytes);
    store->memory.used_bytes -= variable->overhead_bytes;
    changes_forget(&variable->changes);
    row_index_free(&variable->index);
    free(variable->stripes);
    free(variable);
}

static bool make_stripes(struct variable *variable)
{
    variable->stripe_shift = rows_shift_within(STRIPE_BLOCK_ELEMENTS, variable->definition.width);
    if (variable->definition.push_rules.unsplit)
        variable->stripe_shift = WHOLE_BLOCK_SHIFT;
    size_t count = 1;
    while (count < MAX_STRIPES &&
           (variable->keyed || count << variable->stripe_shift < variable->local_rows))
        count *= 2;
    variable->stripe_count = count;
    variable->stripes = aligned_alloc(alignof(struct stripe), count * sizeof(struct stripe));
    for (size_t i = 0; variable->stripes && i < count; i++)
        fair_rwlock_init(&variable->stripes[i].lock);
    return variable->stripes;
}

static void **slot_place(struct job *arrays, enum slot_role role, size_t index)
{
    switch (role) {
    case SLOT_OF_RULE:
        return &arrays->slots[index];
    case SLOT_OF_ROW:
        return &arrays->row_state;
    case SLOT_STEP:
        return &arrays->saved_step;
    case SLOT_GRAD:
        return &arrays->saved_grad;
    default:
        return &arrays->average;
    }
}

static void add_array(struct array_list *list, size_t width, struct array array)
{
    array.row_bytes =
        array.integers ? sizeof(uint64_t) : (array.one_a_row ? 1 : width) * dtype_size(array.dtype);
    list->arrays[list->count++] = array;
    list->row_bytes += array.row_bytes;
}

struct array_list variable_arrays(struct variable *variable)
{
    const struct optimizer *optimizer = &variable->definition.optimizer;
    struct job *arrays = &variable->arrays;
    size_t width = arrays->width;
    struct array_list list = {0};
    add_array(&list, width,
              (struct array){"weights", &arrays->weights, .dtype = variable->definition.dtype});
    struct named_slot slots[MAX_NAMED_SLOTS];
    for (size_t i = 0, count = optimizer_slots(optimizer, slots); i < count; i++)
        add_array(&list, width,
                  (struct array){slots[i].spec.name, slot_place(arrays, slots[i].role, i),
                                 .dtype = variable_format(variable).dtype,
                                 slots[i].role == SLOT_OF_ROW, .start = slots[i].spec.start});
    if (optimizer->rule && optimizer->rule->row_state == ROW_STATE_AGE)
        add_array(&list, width,
                  (struct array){"age", &arrays->row_state, .one_a_row = true, .integers = "U64"});
    if (optimizer->option[OPTION_AVERAGE] != 0)
        add_array(&list, width,
                  (struct array){"average_count", &arrays->average_counts, .one_a_row = true,
                                 .integers = "U64"});
    return list;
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

bool variable_copy_rows(struct store *store, const struct row_copy *copy, struct error *error)
{
    struct device *device = store->config.device;
    struct batch *batch = device->begin(device, error);
    if (!batch)
        return false;
    bool ok = device->copy_rows(batch, copy, error);
    device->end(batch);
    return ok;
}

/* Gives the bytes that the arrays take, and with `memory` puts them there. */
static size_t lay_out(struct variable *variable, char *memory)
{
    struct array_list list = variable_arrays(variable);
    size_t end = 0;
    for (size_t i = 0, next = 0; i < list.count; i++) {
        size_t bytes = variable->local_rows * list.arrays[i].row_bytes;
        if (memory)
            *list.arrays[i].place = memory + next;
        end = next + bytes;
        next += (bytes + 63) / 64 * 64 + (bytes >= STAGGER_FROM_BYTES ? STAGGER_BYTES : 0);
    }
    return end;
}

bool variable_plan(struct store *store, struct variable *variable, struct error *error)
{
    const struct definition *definition = &variable->definition;
    const struct cluster_map *map = &store->config.map;
    if (definition->keyed)
        return true;

    /* Counting this shard's rows exactly takes long for an absurd shape, so estimate first. */
    uint64_t share = definition->rows / map->shard_count * variable_arrays(variable).row_bytes;
    if (!placement_on_one_shard(definition->placement, map) &&
        share / 2 > store->memory.limit_bytes && !memory_check_fits(&store->memory, share, error))
        return false;
    if (!row_index_init(&variable->index, definition->placement, map, store->config.shard,
                        definition->rows))
        return fail_no_memory(error);
    variable->local_rows = row_index_local(&variable->index, definition->rows);
    variable->bytes = lay_out(variable, NULL);
    return true;
}

bool variable_allocate(struct store *store, struct variable *variable, struct error *error)
{
    if (!memory_check_fits(&store->memory, variable->bytes + store->config.overhead_bytes, error) ||
        !memory_reserve(&store->memory, store->config.overhead_bytes, error))
        return false;
    variable->overhead_bytes = store->config.overhead_bytes;
    if (variable->definition.keyed)
        return keyed_new(store, variable, error) &&
               (make_stripes(variable) || fail_no_memory(error));
    char *memory = memory_allocate(&store->memory, variable->bytes, error);
    if (!memory)
        return false;
    lay_out(variable, memory);
    return make_stripes(variable) || fail_no_memory(error);
}

static void slot_source(const struct variable *variable, enum slot_role role, size_t index,
                        struct job *source)
{
    struct job arrays = variable->arrays;
    if (role == SLOT_AVERAGE) {
        source->average = arrays.average;
        source->average_counts = arrays.average_counts;
        return;
    }
    *source = (struct job){*slot_place(&arrays, role, index),
                           .width = role == SLOT_OF_ROW ? 1 : arrays.width};
    if (role == SLOT_OF_RULE && variable->definition.optimizer.rule->row_state == ROW_STATE_AGE)
        source->row_state = arrays.row_state;
}

bool variable_source(const struct variable *variable, const char *name, struct job *source,
                     struct error *error)
{
    *source = variable_weights(variable);
    if (!name || !name[0])
        return true;
    struct named_slot slots[MAX_NAMED_SLOTS];
    for (size_t i = optimizer_slots(&variable->definition.optimizer, slots); i--;) {
        if (strcmp(slots[i].spec.name, name) == 0) {
            slot_source(variable, slots[i].role, i, source);
            return true;
        }
    }
    return fail(error, ERROR_INVALID, "it has no slot '%s'", name);
}

struct initializer variable_source_start(struct variable *variable, const struct job *source)
{
    struct array_list list = variable_arrays(variable);
    for (size_t i = 1; i < list.count; i++)
        if (*list.arrays[i].place == source->weights)
            return (struct initializer){.kind = INIT_CONSTANT, .value = list.arrays[i].start};
    return variable->definition.init;
}

uint64_t variable_row_count(const struct variable *variable)
{
    return variable->keyed ? variable->keyed->row_count : variable->local_rows;
}

uint64_t variable_bytes(const struct variable *variable)
{
    return variable->keyed ? variable->keyed->bytes : variable->bytes;
}

bool variable_check_rows(const struct store *store, const struct variable *variable,
                         const struct selection *rows, struct error *error)
{
    const struct definition *definition = &variable->definition;
    if (definition->keyed
            ? !keys_check(rows->has_ids && !rows->has_range, error)
            : (rows->has_range && !range_check(rows->begin, rows->end, definition->rows, error)) ||
                  !ids_check(rows->ids, rows->id_count, definition->rows, error))
        return false;
    const struct store_config *config = &store->config;
    if (!rows->has_range &&
        (definition->keyed ? config->map.shard_count == 1 : variable->index.has_all))
        return true;
    for (size_t i = 0; i < rows->id_count; i++) {
        uint64_t row = (uint64_t)rows->ids[i];
        if (definition->keyed
                ? placement_shard(definition->placement, &config->map, row) != config->shard
                : !row_index_has(&variable->index, row))
            return fail(error, ERROR_INVALID, "id %" PRId64 " at offset %zu is on another shard",
                        rows->ids[i], i);
        if (rows->has_range && (row < rows->begin || row >= rows->end))
            return fail(error, ERROR_INVALID, "id %" PRIu64 " at offset %zu is outside the range",
                        row, i);
    }
    return true;
}

bool variable_check_fingerprint(const struct variable *variable, uint64_t fingerprint,
                                struct error *error)
{
    return !fingerprint || fingerprint == variable->definition.fingerprint ||
           fail(error, ERROR_CONFLICT,
                "it was dropped and created with another definition; open it again");
}
