#include "server/store/alteration.h"

#include <stdlib.h>

#include "server/store/freeze.h"
#include "server/store/keyed/eviction.h"
#include "server/store/lifecycle.h"
#include "server/store/quota.h"
#include "server/store/update.h"

enum { NO_SOURCE = -1 };

/* How the arrays that it has become those of the new definition. */
struct refit {
    struct variable draft; /* with that definition, and no rows */
    struct array_list before, after;
    struct memory_layout layout;
    int sources[MAX_ARRAYS];   /* for each new array, the old one whose values it keeps */
    bool is_fresh[MAX_ARRAYS]; /* by allocation */
};

/* Ages are set anew in any case. */
static int source_of(const struct alteration *alteration, const struct array_list *before,
                     const char *name)
{
    const struct optimizer *was = &alteration->variable->definition.optimizer;
    const struct optimizer *is = &alteration->definition->optimizer;
    if (!alteration->keeps_slots || strcmp(name, "age") == 0 ||
        !optimizer_inherits_slot(is, was, name))
        return NO_SOURCE;
    for (size_t i = 1; i < before->count; i++)
        if (strcmp(before->arrays[i].name, name) == 0)
            return (int)i;
    return NO_SOURCE;
}

static void plan_refit(const struct alteration *alteration, struct refit *refit)
{
    struct variable *variable = alteration->variable;
    *refit = (struct refit){{*alteration->definition, .keyed = variable->keyed, variable->index,
                             variable_weights(variable)}};
    refit->before = variable_arrays(variable);
    refit->after = variable_arrays(&refit->draft);
    refit->layout = variable_lay_out(variable, &refit->after, variable->capacity);
    refit->is_fresh[0] = refit->layout.shares;
    for (size_t i = 1; i < refit->after.count; i++) {
        const struct array *array = &refit->after.arrays[i];
        int source = refit->sources[i] = source_of(alteration, &refit->before, array->name);
        bool stays = i < refit->before.count &&
                     refit->before.arrays[i].row_bytes == array->row_bytes &&
                     (source == NO_SOURCE || source == (int)i);
        refit->is_fresh[i] = !refit->layout.shares && !stays;
    }
}

static uint64_t local_bytes(struct variable *variable, uint64_t capacity)
{
    return variable->keyed ? keyed_bytes_for(variable, variable->keyed->table.capacity)
                           : variable_array_bytes(variable, capacity);
}

static uint64_t fresh_bytes(const struct refit *refit)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < MAX_ARRAYS; i++)
        bytes += refit->is_fresh[i] ? refit->layout.bytes[i] : 0;
    return bytes;
}

struct alteration_cost alteration_cost(const struct store *store,
                                       const struct alteration *alteration)
{
    if (!alteration->definition)
        return (struct alteration_cost){0};
    struct variable *variable = alteration->variable;
    struct refit refit;
    plan_refit(alteration, &refit);
    uint64_t before = quota_bytes_of(store, variable, variable->bytes);
    uint64_t after =
        quota_bytes_of(store, &refit.draft, local_bytes(&refit.draft, variable->capacity));
    return (struct alteration_cost){fresh_bytes(&refit), after > before ? after - before : 0};
}

static void release_each(struct device *device, const struct allocation *allocations)
{
    for (size_t i = 0; i < MAX_ARRAYS; i++)
        if (allocations[i].memory)
            device->release(device, allocations[i].memory, allocations[i].bytes);
}

static bool allocate(struct device *device, struct alteration *alteration, struct refit *refit,
                     struct error *error)
{
    for (size_t i = 0; i < MAX_ARRAYS; i++) {
        size_t bytes = refit->layout.bytes[i] ? refit->layout.bytes[i] : 1;
        if (!refit->is_fresh[i])
            continue;
        alteration->fresh[i] = (struct allocation){device->allocate(device, bytes), bytes};
        if (!alteration->fresh[i].memory)
            return fail_device_full(bytes, error);
    }
    if (!variable_make_stripes(&refit->draft))
        return fail_no_memory(error);
    alteration->stripes = refit->draft.stripes;
    alteration->stripe_count = refit->draft.stripe_count;
    alteration->stripe_shift = refit->draft.stripe_shift;
    return true;
}

bool alteration_prepare(struct store *store, struct batch *batch, struct alteration *alteration,
                        struct error *error)
{
    alteration->batch = batch;
    if (!alteration->definition)
        return true;
    struct refit refit;
    plan_refit(alteration, &refit);
    uint64_t needed = fresh_bytes(&refit), set_aside = variable_alterer(alteration->variable).bytes;
    alteration->fresh_bytes = needed > set_aside ? needed - set_aside : 0;
    if (alteration->fresh_bytes && !memory_reserve(&store->memory, alteration->fresh_bytes, error))
        return false;
    memset(alteration->fresh, 0, sizeof alteration->fresh);
    if (allocate(batch->device, alteration, &refit, error))
        return true;
    release_each(batch->device, alteration->fresh);
    store->memory.used_bytes -= alteration->fresh_bytes;
    return false;
}

/* Points the draft at its arrays. What it leaves in `unused` is to be released. */
static void move_arrays(const struct alteration *alteration, struct refit *refit,
                        struct allocation *unused)
{
    struct variable *variable = alteration->variable;
    struct allocation *allocations = refit->draft.allocations;
    memcpy(unused, variable->allocations, sizeof variable->allocations);
    memcpy(allocations, alteration->fresh, sizeof alteration->fresh);
    for (size_t i = 0; i < refit->after.count; i++) {
        const struct array *array = &refit->after.arrays[i];
        size_t at = refit->layout.shares ? 0 : i;
        if (!refit->is_fresh[at]) {
            allocations[at] = unused[at];
            unused[at] = (struct allocation){0};
        }
        *array->place = allocations[at].memory + refit->layout.offsets[i];
        if (refit->is_fresh[at] && refit->sources[i] != NO_SOURCE && variable->capacity)
            alteration->batch->device->copy(alteration->batch, *array->place,
                                            *refit->before.arrays[refit->sources[i]].place,
                                            variable->capacity * array->row_bytes);
    }
}

/* Whether it takes every gradient that a sync group may have staged before. */
static bool takes_staged(const struct definition *before, const struct definition *after)
{
    struct push_rules was = before->push_rules, is = after->push_rules;
    return after->optimizer.rule && is.dense_only <= was.dense_only && is.no_lr <= was.no_lr &&
           is.positive_lr <= was.positive_lr && is.whole_tensor <= was.whole_tensor;
}

/* Descriptions and quotas read a variable under the catalog's lock, without a reference. */
static void take_over_draft(struct store *store, const struct alteration *alteration,
                            struct variable *draft)
{
    struct variable *variable = alteration->variable;
    pthread_rwlock_wrlock(&store->catalog_lock);
    if (!takes_staged(&variable->definition, &draft->definition))
        variable->serial = ++store->last_serial;
    variable->definition.optimizer = draft->definition.optimizer;
    variable->definition.push_rules = draft->definition.push_rules;
    variable->definition.fingerprint = draft->definition.fingerprint;
    progress_replace(variable, alteration->progress);
    variable->arrays = draft->arrays;
    memcpy(variable->allocations, draft->allocations, sizeof variable->allocations);
    uint64_t bytes = local_bytes(variable, variable->capacity);
    store->memory.used_bytes += bytes - variable->bytes - alteration->fresh_bytes;
    variable->bytes = bytes;
    if (!variable->keyed)
        variable->claimed_bytes = quota_bytes_of(store, variable, 0);
    variable->claimed_more = 0;
    pthread_rwlock_unlock(&store->catalog_lock);
}

static void change_definition(struct store *store, const struct alteration *alteration)
{
    struct variable *variable = alteration->variable;
    struct refit refit;
    struct allocation unused[MAX_ARRAYS];
    plan_refit(alteration, &refit);
    move_arrays(alteration, &refit, unused);
    release_each(alteration->batch->device, unused);
    take_over_draft(store, alteration, &refit.draft);
    free(variable->stripes);
    variable->stripes = alteration->stripes;
    variable->stripe_count = alteration->stripe_count;
    variable->stripe_shift = alteration->stripe_shift;
    bool has_new_average = false;
    for (size_t i = 1; i < refit.after.count; i++) {
        if (refit.sources[i] != NO_SOURCE)
            continue;
        pass_start_fill_slot(alteration->batch, pass_over_stored(variable), &refit.after.arrays[i]);
        has_new_average |= strcmp(refit.after.arrays[i].name, "average") == 0;
    }
    alteration->batch->device->finish(alteration->batch);
    if (has_new_average)
        changes_forget(&variable->changes); /* its followers start over */
}

/* Keys stay idle for as many steps as they were. */
static void shift_last_uses(struct key_table *table, uint32_t steps)
{
    for (uint32_t row = key_table_next(table, 0); row < table->end;
         row = key_table_next(table, row + 1))
        key_set_note(table, row, note_before(key_note(table, row), (uint32_t)-steps));
}

static bool keeps_ages(const struct variable *variable)
{
    const struct rule *rule = variable->definition.optimizer.rule;
    return rule && rule->row_state == ROW_STATE_AGE;
}

void alteration_apply(struct store *store, const struct alteration *alteration)
{
    struct variable *variable = alteration->variable;
    struct progress before = variable_progress(variable);
    uint64_t step = alteration->progress->step;
    bool touches_rows = alteration->definition || step != before.step;
    if (touches_rows && keeps_ages(variable))
        settle_decay(alteration->batch, variable, pending_decay(&before));
    if (alteration->definition)
        change_definition(store, alteration);
    else
        progress_replace(variable, alteration->progress);
    if (touches_rows && keeps_ages(variable))
        settle_decay(alteration->batch, variable,
                     (struct coefficients){.k[PENDING_BETA] = 1, .step = step});
    if (variable->keyed && step != before.step)
        shift_last_uses(&variable->keyed->table, (uint32_t)(step - before.step));
    if (alteration->definition || (variable->keyed && touches_rows))
        variable->changes.rewrites++; /* so the next save has all of it */

    pthread_mutex_lock(&variable->progress_mutex);
    variable->step_goes_on = false;
    store->memory.used_bytes -= variable->alterer.bytes;
    variable->alterer.bytes = 0;
    pthread_mutex_unlock(&variable->progress_mutex);
}
