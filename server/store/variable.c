#include "server/store/variable.h"

#include <inttypes.h>
#include <string.h>

#include "common/pages.h"

enum {
    STAGGER_BYTES = 17 * 64, /* arrays a multiple of 4 KiB apart would fight over cache sets */
    STAGGER_FROM_BYTES = 64 << 10,
    SHARE_BELOW_BYTES = 16 * HUGE_PAGE_BYTES /* of the weights */
};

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

/*
 * Large arrays, and a keyed variable's, each have an allocation, which can grow without copying.
 * Small ones share one, since each alone would lie mostly outside huge pages.
 */
struct memory_layout variable_lay_out(const struct variable *variable,
                                      const struct array_list *list, uint64_t rows)
{
    bool keyed = variable->definition.keyed;
    bool are_apart = keyed || (variable->allocations[0].memory && !variable->arrays_share);
    struct memory_layout layout = {!are_apart &&
                                   rows * list->arrays[0].row_bytes < SHARE_BELOW_BYTES};
    for (size_t i = 0, next = 0; i < list->count; i++) {
        size_t bytes = rows * list->arrays[i].row_bytes;
        layout.offsets[i] = layout.shares ? next : i * STAGGER_BYTES;
        size_t end = layout.offsets[i] + bytes;
        layout.bytes[layout.shares ? 0 : i] = keyed ? pages_round(end) : end;
        next += (bytes + 63) / 64 * 64 + (bytes >= STAGGER_FROM_BYTES ? STAGGER_BYTES : 0);
    }
    return layout;
}

uint64_t variable_array_bytes(struct variable *variable, uint64_t rows)
{
    struct array_list list = variable_arrays(variable);
    struct memory_layout layout = variable_lay_out(variable, &list, rows);
    uint64_t bytes = 0;
    for (size_t i = 0; i < list.count; i++)
        bytes += layout.bytes[i];
    return bytes;
}

void allocations_release(struct device *device, const struct allocation *allocations)
{
    for (size_t i = 0; i < MAX_ARRAYS && allocations[i].memory; i++)
        device->release(device, allocations[i].memory, allocations[i].bytes);
}

static bool grow_each(struct batch *batch, struct variable *variable, const struct array_list *list,
                      const struct memory_layout *layout, struct error *error)
{
    for (size_t i = 0; i < list->count; i++) {
        struct allocation *has = &variable->allocations[i];
        if (layout->bytes[i] <= has->bytes)
            continue;
        char *memory = batch->device->grow(batch, has->memory, has->bytes, layout->bytes[i]);
        if (!memory)
            return fail_device_full(layout->bytes[i], error);
        *has = (struct allocation){memory, layout->bytes[i]};
        *list->arrays[i].place = memory + layout->offsets[i];
    }
    return true;
}

static bool allocate_anew(struct batch *batch, struct variable *variable,
                          const struct array_list *list, const struct memory_layout *layout,
                          struct error *error)
{
    struct device *device = batch->device;
    struct allocation fresh[MAX_ARRAYS] = {0};
    for (size_t i = 0; i < (layout->shares ? 1 : list->count); i++) {
        fresh[i].bytes =
            layout->bytes[i] ? layout->bytes[i] : 1; /* a job with no weights is no job */
        if (!(fresh[i].memory = device->allocate(device, fresh[i].bytes))) {
            allocations_release(device, fresh);
            return fail_device_full(layout->bytes[i], error);
        }
    }
    for (size_t i = 0; i < list->count; i++) {
        const struct array *array = &list->arrays[i];
        char *place = fresh[layout->shares ? 0 : i].memory + layout->offsets[i];
        if (variable->capacity)
            device->copy(batch, place, *array->place, variable->capacity * array->row_bytes);
        *array->place = place;
    }
    allocations_release(device, variable->allocations);
    memcpy(variable->allocations, fresh, sizeof fresh);
    variable->arrays_share = layout->shares;
    return true;
}

bool variable_grow_arrays(struct batch *batch, struct variable *variable, uint64_t rows,
                          struct error *error)
{
    bool has_memory = variable->allocations[0].memory;
    if (has_memory && rows <= variable->capacity)
        return true;
    struct array_list list = variable_arrays(variable);
    struct memory_layout layout = variable_lay_out(variable, &list, rows);
    bool ok = has_memory && !variable->arrays_share
                  ? grow_each(batch, variable, &list, &layout, error)
                  : allocate_anew(batch, variable, &list, &layout, error);
    if (ok)
        variable->capacity = rows;
    return ok;
}

bool variable_shrink_arrays(struct batch *batch, struct variable *variable, uint64_t rows)
{
    struct array_list list = variable_arrays(variable);
    struct memory_layout layout = variable_lay_out(variable, &list, rows);
    variable->capacity = rows;
    if (variable->arrays_share)
        return allocate_anew(batch, variable, &list, &layout, &(struct error){0});
    bool ok = true;
    for (size_t i = 0; i < list.count; i++) {
        struct allocation *has = &variable->allocations[i];
        if (layout.bytes[i] >= has->bytes)
            continue;
        char *memory = batch->device->shrink(batch, has->memory, has->bytes, layout.bytes[i]);
        ok = ok && memory;
        if (memory) {
            *has = (struct allocation){memory, layout.bytes[i]};
            *list.arrays[i].place = memory + layout.offsets[i];
        }
    }
    return ok;
}

struct progress variable_progress(struct variable *variable)
{
    pthread_mutex_lock(&variable->progress_mutex);
    struct progress progress = variable->progress;
    pthread_mutex_unlock(&variable->progress_mutex);
    return progress;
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

bool variable_target(const struct variable *variable, const char *name, struct job *target,
                     struct error *error)
{
    bool ok = variable_source(variable, name, target, error);
    target->row_state = NULL;
    return ok;
}

struct initializer variable_source_start(struct variable *variable, const struct job *source)
{
    struct array_list list = variable_arrays(variable);
    for (size_t i = 1; i < list.count; i++)
        if (*list.arrays[i].place == source->weights)
            return (struct initializer){.kind = INIT_CONSTANT, .value = list.arrays[i].start};
    return variable->definition.init;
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
    if (!rows->has_range && (definition->keyed ? store->config.map.shard_count == 1
                                               : variable->index.row_count == definition->rows))
        return true;
    for (size_t i = 0; i < rows->id_count; i++) {
        uint64_t row = (uint64_t)rows->ids[i];
        if (definition->keyed ? !store_owns(store, definition->placement, row)
                              : !row_index_has(&variable->index, row))
            return fail(error, ERROR_INVALID, "id %" PRId64 " at offset %zu is on another shard",
                        rows->ids[i], i);
        if (rows->has_range && (row < rows->begin || row >= rows->end))
            return fail(error, ERROR_INVALID, "id %" PRIu64 " at offset %zu is outside the range",
                        row, i);
    }
    return true;
}

static bool fail_resized(const struct variable *variable, uint64_t known, struct error *error)
{
    uint64_t rows = variable->definition.rows;
    return fail(error, ERROR_CONFLICT,
                "it has %s from %" PRIu64 " to %" PRIu64 " rows; open it again",
                rows > known ? "grown" : "been restored", known, rows);
}

static bool is_of_present_rule(const struct definition *definition, uint64_t fingerprint)
{
    return !fingerprint ||
           fingerprint_added_rows(fingerprint, definition_first_fingerprint(definition)) <=
               definition->added_rows;
}

bool variable_rows_under(const struct variable *variable, uint64_t fingerprint, uint64_t *rows,
                         struct error *error)
{
    const struct definition *definition = &variable->definition;
    *rows = definition->rows;
    if (!fingerprint || fingerprint == definition->fingerprint)
        return true;
    const uint64_t *formers = variable->progress.former_fingerprints;
    uint64_t added = fingerprint_added_rows(fingerprint, definition_first_fingerprint(definition));
    for (size_t i = 0; i < MAX_FORMER_FINGERPRINTS && formers[i]; i++) {
        uint64_t under_former = fingerprint_added_rows(fingerprint, formers[i]);
        added = under_former < added ? under_former : added;
    }
    *rows += added - definition->added_rows;
    if (added <= definition->added_rows)
        return true;
    if (added <= LIMIT_VARIABLE_ELEMENTS)
        return fail_resized(variable, *rows, error);
    /* If it is frozen, the fingerprint is more likely that of a switch which this shard lacks. */
    return variable_check_not_frozen(variable, error) &&
           fail(error, ERROR_CONFLICT,
                "it was dropped and created with another definition; open it again");
}

bool variable_check_fingerprint(const struct variable *variable, uint64_t fingerprint,
                                struct error *error)
{
    uint64_t rows;
    return variable_rows_under(variable, fingerprint, &rows, error) &&
           (rows == variable->definition.rows || fail_resized(variable, rows, error));
}

bool variable_check_not_frozen(const struct variable *variable, struct error *error)
{
    return !variable->is_frozen || fail(error, ERROR_CONFLICT,
                                        "its rule or step count is being set; open it again, and "
                                        "if this lasts, repeat the call that was setting it");
}

bool variable_check_same_rule(const struct variable *variable, uint64_t fingerprint,
                              struct error *error)
{
    const struct rule *rule = variable->definition.optimizer.rule;
    return is_of_present_rule(&variable->definition, fingerprint) ||
           fail(error, ERROR_CONFLICT, "its rule has been switched to %s; open it again",
                rule ? rule->name : "none");
}

bool variable_check_takes_push(const struct variable *variable, uint64_t fingerprint,
                               struct error *error)
{
    return variable_check_not_frozen(variable, error) &&
           variable_check_same_rule(variable, fingerprint, error);
}
