#include "client/lib/routing/handle.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "common/fingerprint.h"
#include "common/job.h"
#include "common/limits.h"

_Static_assert((int)PARAMD_BFLOAT16 == DTYPE_BF16 && (int)DTYPE_BF16 == PARAMD__DTYPE__BFLOAT16,
               "dtypes have one numbering");

bool variable_check(const Paramd__Variable *variable, struct error *error)
{
    if (!variable || !variable->definition || !variable->definition->init || !variable->progress ||
        !variable->placement || variable->placement->block_shift > WHOLE_BLOCK_SHIFT)
        return fail(error, ERROR_INTERNAL, "a shard's description of a variable is malformed");
    const Paramd__Definition *definition = variable->definition;
    bool known = (unsigned)definition->dtype < DTYPE_COUNT &&
                 (unsigned)definition->init->kind < INIT_KIND_COUNT;
    for (size_t axis = 0; axis < definition->n_shape; axis++)
        known &= definition->shape[axis] >= (axis ? 1 : KEYED_AXIS);
    return known || fail(error, ERROR_UNSUPPORTED, "variable '%s' needs a later libparamd",
                         definition->name);
}

static bool is_among(uint64_t fingerprint, const uint64_t *all, size_t count)
{
    while (count && all[count - 1] != fingerprint)
        count--;
    return count;
}

static uint64_t first_fingerprint(const Paramd__Variable *variable)
{
    return fingerprint_first(variable->fingerprint, variable->definition->added_rows);
}

static bool had_first_fingerprint(const Paramd__Variable *variable, uint64_t first)
{
    return first == first_fingerprint(variable) ||
           is_among(first, variable->former_fingerprints, variable->n_former_fingerprints);
}

bool variable_has_been(const Paramd__Variable *variable, const Paramd__Variable *earlier)
{
    return had_first_fingerprint(variable, first_fingerprint(earlier));
}

bool slots_read(struct arena *arena, const Paramd__Variable *variable, struct slot_list *out)
{
    size_t count = variable->n_slots;
    *out = (struct slot_list){arena_array(arena, count, sizeof *out->names),
                              arena_array(arena, count, sizeof *out->widths),
                              arena_array(arena, count, sizeof *out->nonnegative), count};
    bool ok = out->names && out->widths && out->nonnegative;
    for (size_t i = 0; ok && i < count; i++) {
        out->widths[i] = variable->slots[i]->width;
        out->nonnegative[i] = variable->slots[i]->nonnegative;
        out->names[i] = arena_string(arena, variable->slots[i]->name);
        ok = out->names[i];
    }
    return ok;
}

int slot_find(const struct slot_list *slots, const char *name, struct error *error)
{
    for (size_t i = 0; i < slots->count; i++)
        if (strcmp(slots->names[i], name) == 0)
            return (int)i;
    error_set(error, ERROR_INVALID, "it has no slot '%s'", name);
    for (size_t i = 0; i < slots->count; i++)
        error_append(error, "%s %s", i ? "," : "; it has", slots->names[i]);
    return -1;
}

bool handle_check(const struct handle_table *table, const paramd_variable *variable,
                  struct error *error)
{
    if (!variable)
        return fail(error, ERROR_INVALID, "an item has no variable");
    if (variable->table != table)
        return fail(error, ERROR_INVALID, "the handle belongs to another client");
    return !variable->gone || fail(error, ERROR_NOT_FOUND, "it has been dropped");
}

bool handle_check_naming(const struct handle_table *table, const paramd_variable *variable,
                         struct error *error)
{
    return handle_check(table, variable, error) ||
           (variable && fail_within(error, "variable '%s'", variable->name));
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void free_same_name(void *first)
{
    for (paramd_variable *handle = first, *next; handle; handle = next) {
        next = handle->same_name;
        arena_free(&handle->arena);
        pulled_ids_free(&handle->recent_pulls);
        free(handle);
    }
}

static const struct handle_rule *add_rule(paramd_variable *handle, const Paramd__Variable *variable)
{
    struct arena *arena = &handle->arena;
    size_t count = variable->n_former_fingerprints;
    struct handle_rule rule = {
        variable->fingerprint, variable->push_rules,
        .formers = arena_copy(arena, variable->former_fingerprints, count, sizeof(uint64_t)), count,
        handle->rules};
    if (variable->push_rules) {
        PUSH_RULES_COPY(&rule.push_rules, variable->push_rules);
        rule.push_rules.whole_tensor = variable->push_rules->unsplit;
    }
    const struct handle_rule *added = rule.formers && slots_read(arena, variable, &rule.slots)
                                          ? arena_copy(arena, &rule, 1, sizeof rule)
                                          : NULL;
    if (added)
        handle->rules = added;
    return added;
}

/* False if memory has run out. */
static bool take_rule(paramd_variable *handle, const Paramd__Variable *variable)
{
    const struct handle_rule *rule = handle->rules;
    while (rule && (rule->fingerprint != variable->fingerprint ||
                    rule->former_count != variable->n_former_fingerprints))
        rule = rule->earlier;
    if (rule || (rule = add_rule(handle, variable)))
        handle->rule = rule;
    return rule;
}

/* Under any rule and size. A restore can take a variable back to one from before a switch. */
static bool is_same_variable(const paramd_variable *handle, const Paramd__Variable *variable)
{
    const struct handle_rule *rule = handle->rule;
    return had_first_fingerprint(variable,
                                 fingerprint_first(rule->fingerprint, handle->added_rows)) ||
           is_among(first_fingerprint(variable), rule->formers, rule->former_count);
}

static paramd_variable *handle_new(const struct handle_table *table,
                                   const Paramd__Variable *variable)
{
    const Paramd__Definition *definition = variable->definition;
    paramd_variable *handle = calloc(1, sizeof *handle);
    if (!handle)
        return NULL;
    handle->table = table;
    bool keyed = definition->n_shape && definition->shape[0] == KEYED_AXIS;
    handle->rows = keyed ? 0 : definition->n_shape ? (uint64_t)definition->shape[0] : 1;
    handle->added_rows = definition->added_rows;
    handle->format = (struct row_format){(enum dtype)definition->dtype, 1};
    for (size_t axis = 1; axis < definition->n_shape; axis++)
        handle->format.width *= (size_t)definition->shape[axis];
    handle->placement =
        (struct placement){variable->placement->salt, variable->placement->block_shift, keyed};
    handle->init =
        (struct initializer){(enum init_kind)definition->init->kind, .key = variable->init_key,
                             dtype_half(handle->format.dtype)};
    INITIALIZER_COPY_NUMBERS(&handle->init, definition->init);
    handle->name = arena_string(&handle->arena, definition->name);
    if (handle->name && take_rule(handle, variable))
        return handle;
    free_same_name(handle);
    return NULL;
}

/*
 * Returns the handle on `variable`, and marks the others of that name as gone. A handle never
 * changes its rows, since its users have buffers of that size. So those of other sizes stay.
 */
static paramd_variable *keep_only(struct handle_table *table, const char *name,
                                  const Paramd__Variable *variable)
{
    paramd_variable **found = tfind(&name, &table->tree, compare_names);
    paramd_variable *first = found ? *found : NULL, *kept = NULL;
    for (paramd_variable *handle = first; variable && handle; handle = handle->same_name)
        if (handle->gone ? !kept && handle->rule->fingerprint == variable->fingerprint
                         : handle->added_rows == variable->definition->added_rows &&
                               is_same_variable(handle, variable))
            kept = handle;
    for (paramd_variable *handle = first; handle; handle = handle->same_name)
        handle->gone = handle != kept &&
                       !(variable && handle->added_rows != variable->definition->added_rows &&
                         is_same_variable(handle, variable));
    return kept;
}

static paramd_variable *add_handle(struct handle_table *table, const Paramd__Variable *variable)
{
    paramd_variable *handle = handle_new(table, variable);
    paramd_variable **first = handle ? tsearch(handle, &table->tree, compare_names) : NULL;
    if (!first) {
        free_same_name(handle);
        return NULL;
    }
    if (*first != handle) {
        handle->same_name = (*first)->same_name;
        (*first)->same_name = handle;
    }
    return handle;
}

paramd_variable *handle_get(struct handle_table *table, const Paramd__Variable *variable)
{
    pthread_mutex_lock(&table->mutex);
    paramd_variable *handle = keep_only(table, variable->definition->name, variable);
    if (!handle)
        handle = add_handle(table, variable);
    else if (!take_rule(handle, variable))
        handle = NULL;
    pthread_mutex_unlock(&table->mutex);
    return handle;
}

void handle_skip_draws(paramd_variable *handle, const Paramd__Variable *variable)
{
    uint64_t used = variable->progress->draws;
    uint64_t seen = handle->writes;
    while (seen < used && !atomic_compare_exchange_weak(&handle->writes, &seen, used))
        continue;
}

void handles_mark_gone(struct handle_table *table, const char *name)
{
    pthread_mutex_lock(&table->mutex);
    keep_only(table, name, NULL);
    pthread_mutex_unlock(&table->mutex);
}

struct stale_names {
    struct arena *arena;
    const char *job;
    struct name_list *first;
};

static void note_if_stale(const void *node, VISIT order, void *argument)
{
    struct stale_names *names = argument;
    paramd_variable *first = *(paramd_variable *const *)node;
    if (!job_has(names->job, first->name))
        return;
    bool stale = false;
    for (paramd_variable *handle = first; handle; handle = handle->same_name) {
        stale |= handle->gone || handle->rule->former_count || handle->rules->earlier ||
                 dtype_half(handle->format.dtype);
        handle->writes = 0;
    }
    struct name_list *noted =
        stale && (order == postorder || order == leaf)
            ? arena_copy(names->arena, &(struct name_list){first->name, names->first}, 1,
                         sizeof *noted)
            : NULL;
    if (noted)
        names->first = noted;
}

struct name_list *handles_reset(struct handle_table *table, const char *job, struct arena *arena)
{
    struct stale_names names = {arena, job};
    pthread_mutex_lock(&table->mutex);
    twalk_r(table->tree, note_if_stale, &names);
    pthread_mutex_unlock(&table->mutex);
    return names.first;
}

void handles_free(struct handle_table *table)
{
    tdestroy(table->tree, free_same_name);
}
