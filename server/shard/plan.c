#include "server/shard/plan.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/shard/old_shapes.h"
#include "server/shard/variables.h"
#include "server/store/whole_tensor.h"

static void plan_run(struct pass *pass, const struct selection *rows)
{
    const struct variable *variable = pass->variable;
    pass->has_run = true;
    pass->run_count = variable->index.row_count;
    if (rows->has_range) {
        pass->run_first = row_index_ordinal(&variable->index, rows->begin);
        pass->run_count = row_index_ordinal(&variable->index, rows->end) - pass->run_first;
    }
}

/* Those of the pass: each once, if repeats were merged. NULL if memory has run out. */
static const int64_t *ids_of(const struct planned_item *planned, struct arena *arena, size_t *count)
{
    const struct selection *rows = &planned->item->rows;
    *count = planned->merged ? planned->repeats.count : rows->id_count;
    if (!planned->merged && *count)
        return rows->ids;
    int64_t *ids = arena_array(arena, *count, sizeof *ids);
    for (size_t i = 0; ids && i < *count; i++)
        ids[i] = planned->repeats.groups[i].id;
    return ids;
}

static bool plan_refs(struct planned_item *planned, struct arena *arena, struct error *error)
{
    struct pass *pass = planned->pass;
    const int64_t *ids = ids_of(planned, arena, &pass->ref_count);
    pass->refs = arena_array(arena, pass->ref_count, sizeof *pass->refs);
    if (!ids || !pass->refs)
        return fail_no_memory(error);
    const struct row_index index = pass->variable->index;
    struct row_ref *refs = pass->refs;
    for (size_t i = 0, count = pass->ref_count; i < count; i++)
        refs[i] = (struct row_ref){row_index_stored(&index, (uint64_t)ids[i]), i, (uint64_t)ids[i]};
    planned->lookup.keys = ids;
    planned->lookup.count = pass->ref_count;
    return true;
}

/* Finding keys makes rows and counts pushes, so what is needed after that is allocated before. */
static bool plan_keys(struct planned_item *planned, struct arena *arena, struct error *error)
{
    struct pass *pass = planned->pass;
    bool leaves_some_out = pass->update.weights && definition_admits(&pass->variable->definition);
    pass->spare_refs = arena_array(arena, pass->ref_count, sizeof *pass->spare_refs);
    planned->admitted_input = arena_array(arena, leaves_some_out ? pass->ref_count : 0,
                                          row_bytes(variable_format(pass->variable)));
    return (pass->spare_refs && planned->admitted_input) || fail_no_memory(error);
}

/* In the payload. */
static size_t item_bytes(const struct planned_item *planned, size_t width)
{
    return planned->row_count * row_bytes((struct row_format){planned->item->rows.dtype, width});
}

/* What a write's values must fit in. */
static enum dtype stored_dtype(const struct planned_item *planned)
{
    enum dtype dtype = planned->pass->variable->definition.dtype;
    return planned->slot ? dtype_arithmetic(dtype) : dtype;
}

/* For a check of the input's values that has failed. */
static bool refuse_values(const struct planned_item *planned, enum value_bound bound,
                          const struct error *error)
{
    if (bound == BOUND_GRADIENT && error->code == ERROR_INVALID)
        planned->pass->variable->stats.refused_gradients++;
    return false;
}

static bool merge_input(struct planned_item *planned, enum merge_kind kind, enum value_bound bound,
                        struct arena *arena, struct error *error)
{
    struct pass *pass = planned->pass;
    const struct selection *rows = &planned->item->rows;
    struct row_format format = {variable_format(pass->variable).dtype, planned->input_width};
    if (!id_groups_build(&planned->repeats, rows->ids, rows->id_count, arena, error))
        return false;
    if (planned->repeats.count == rows->id_count)
        return true;
    if (kind == MERGE_SUM &&
        !merge_check(&planned->repeats, rows->id_count, format, planned->input, bound,
                     bound == BOUND_GRADIENT ? format.dtype : pass->variable->definition.dtype,
                     arena, error))
        return refuse_values(planned, bound, error);
    void *merged = arena_array(arena, planned->repeats.count, row_bytes(format));
    if (!merged)
        return fail_no_memory(error);
    merge_rows(&planned->repeats, 0, planned->repeats.count, kind, format, planned->input, merged);
    planned->input = merged;
    planned->merged = true;
    return true;
}

static bool widen_input(struct planned_item *planned, size_t count, struct arena *arena,
                        struct error *error)
{
    enum dtype wanted = variable_format(planned->pass->variable).dtype;
    if (planned->item->rows.dtype == wanted)
        return true;
    void *wide = arena_array(arena, count, dtype_size(wanted));
    if (!wide)
        return fail_no_memory(error);
    values_convert(planned->input, planned->item->rows.dtype, wide, wanted, count);
    planned->input = wide;
    return true;
}

static const void *take_input(struct plan *plan, size_t bytes)
{
    const struct data_request *request = plan->request;
    size_t offset = plan->input_used;
    plan->input_used += bytes;
    if (!bytes)
        return "";
    return request->take_input ? request->take_input(request->context, bytes)
                               : (const char *)request->input + offset;
}

static bool plan_input(struct plan *plan, struct planned_item *planned, enum merge_kind kind,
                       enum value_bound bound, struct error *error)
{
    const struct selection *rows = &planned->item->rows;
    const struct definition *definition = &planned->pass->variable->definition;
    size_t count = planned->row_count * planned->input_width;
    size_t bytes = item_bytes(planned, planned->input_width);
    size_t left = plan->request->input_bytes - plan->input_used;
    if (bytes > left)
        return fail(error, ERROR_INVALID,
                    "%" PRIu64 " rows of width %zu take %zu bytes, but the payload has %zu left",
                    planned->row_count, planned->input_width, bytes, left);
    const void *input = planned->input = take_input(plan, bytes);
    if (!input)
        return fail_no_memory(error);
    /* The stricter check takes the usual one's place, and spares a step the check of its mean. */
    planned->is_modest =
        plan->kind == DATA_STAGE && values_within(input, count, rows->dtype, BOUND_MODEST);
    return (planned->is_modest ||
            values_check(input, count, rows->dtype, bound, definition->dtype, error) ||
            refuse_values(planned, bound, error)) &&
           (plan->kind != DATA_WRITE ||
            values_check_fit(input, count, rows->dtype, stored_dtype(planned), error)) &&
           (!planned->slot ||
            !optimizer_slot_is_nonnegative(&definition->optimizer, planned->slot) ||
            values_check_nonnegative(input, count, rows->dtype, planned->slot, error)) &&
           widen_input(planned, count, plan->request->arena, error) &&
           (!rows->has_ids || rows->distinct ||
            merge_input(planned, kind, bound, plan->request->arena, error));
}

static bool plan_output(struct plan *plan, struct planned_item *planned, const char *slot,
                        struct error *error)
{
    struct pass *pass = planned->pass;
    if (!variable_source(pass->variable, slot, &pass->gather, error))
        return false;
    planned->has_output = true;
    planned->output_offset = plan->output_bytes;
    plan->output_bytes += item_bytes(planned, pass->gather.width);
    if (plan->output_bytes > LIMIT_PAYLOAD_BYTES)
        return fail(error, ERROR_EXHAUSTED,
                    "a reply has at most %d bytes; ask for a range of rows at a time",
                    LIMIT_PAYLOAD_BYTES);
    return true;
}

/* 0 if the kernels can write to the output itself. */
static size_t gathered_bytes(const struct planned_item *planned)
{
    enum dtype dtype = variable_format(planned->pass->variable).dtype;
    bool is_indirect =
        planned->has_output && (planned->merged || planned->item->rows.dtype != dtype);
    return is_indirect ? planned->row_count * planned->pass->gather.width * dtype_size(dtype) : 0;
}

/* Nothing is allocated for the output before it has been admitted. */
static bool admit_output(struct plan *plan, struct error *error)
{
    struct data_request *request = plan->request;
    if (!plan->output_bytes)
        return true;
    size_t bytes = plan->output_bytes;
    for (size_t i = 0; i < plan->set.count; i++)
        bytes += gathered_bytes(&plan->items[i]);
    if (request->admit_output)
        request->admission_result = request->admit_output(request->context, bytes, error);
    if (request->admission_result != OUTPUT_ADMITTED)
        return false;
    for (struct planned_item *planned = plan->items; planned < plan->items + plan->set.count;
         planned++)
        if (gathered_bytes(planned) &&
            !(planned->gathered = arena_array(request->arena, gathered_bytes(planned), 1)))
            return fail_no_memory(error);
    return true;
}

static bool check_push(const struct plan *plan, const struct planned_item *planned,
                       struct error *error)
{
    const struct item *item = planned->item;
    const struct variable *variable = planned->pass->variable;
    const struct rule *rule = variable->definition.optimizer.rule;
    const struct open_step *open = plan->open_step;
    if (!plan->is_adopted && !variable_check_takes_push(variable, item->rows.fingerprint, error))
        return false;
    if (!rule)
        return fail(error, ERROR_INVALID, "it has no optimizer, so it takes no pushes");
    if (rule->sets_weights && (item->clips || plan->kind == DATA_DRY_RUN))
        return fail(error, ERROR_INVALID, "%s sets the weights outright, so it takes no clipping",
                    rule->name);
    if (item->clips && !(item->clip_factor >= 0 && item->clip_factor <= 1))
        return fail(error, ERROR_INVALID, "clip_factor must be from 0 to 1, not %g",
                    item->clip_factor);
    if (variable->definition.push_rules.whole_tensor && !plan->is_adopted &&
        (item->rows.has_range || item->continues))
        return fail(error, ERROR_INVALID, "it needs all rows at once, so its push cannot be split");
    if (item->clips && plan->kind == DATA_STAGE)
        return fail(error, ERROR_INVALID, "a staged push takes no clip_factor");
    if (item->continues && plan->kind != DATA_STAGE &&
        (planned != plan->items || !open || open->sequence != plan->request->origin.sequence ||
         open->variable_serial != variable->serial))
        return fail(error, ERROR_ABORTED, "it did not end the chunk before, so it cannot continue");
    if (item->continues && plan->kind != DATA_STAGE && !open->is_outline &&
        open->step.altered_at != variable->progress.altered_at)
        return fail(error, ERROR_CONFLICT,
                    "its rule or step count was set in the middle of this push");
    return push_check(variable->definition.push_rules, item->rows.has_ids,
                      item->has_lr ? &item->lr : NULL, error);
}

static bool plan_push(struct plan *plan, struct planned_item *planned, struct error *error)
{
    struct pass *pass = planned->pass;
    const struct definition *definition = &pass->variable->definition;
    if (!check_push(plan, planned, error))
        return false;
    pass->kernel = (enum kernel_id)definition->optimizer.id;
    pass->update = pass->variable->arrays;
    pass->update.step_squares = plan->kind == DATA_DRY_RUN ? &plan->request->step_squares : NULL;
    if (definition->push_rules.whole_table)
        plan_run(pass, &planned->item->rows);
    if (whole_tensor_scratch_bytes(pass->variable) > plan->scratch_bytes)
        plan->scratch_bytes = whole_tensor_scratch_bytes(pass->variable);
    return (plan->in_pieces && push_can_be_split(pass->variable, planned->item->rows.has_ids)) ||
           plan_input(plan, planned, MERGE_SUM, BOUND_GRADIENT, error);
}

static bool plan_write(struct plan *plan, struct planned_item *planned, struct error *error)
{
    const struct item *item = planned->item;
    if ((unsigned)item->kind >= WRITE_KIND_COUNT)
        return fail(error, ERROR_INVALID, "there is no kind of write number %u", item->kind);
    if (!decay_check(item->decay, error))
        return false;
    planned->pass->kernel = KERNEL_WRITE + item->kind;
    planned->slot = item->slot && item->slot[0] ? item->slot : NULL;
    if (planned->slot && !plan->repeat &&
        !variable_check_same_rule(planned->pass->variable, item->rows.fingerprint, error))
        return false;
    struct job target;
    if (!variable_target(planned->pass->variable, planned->slot, &target, error) ||
        (planned->slot && !slot_write_check(planned->slot, item->kind == WRITE_ASSIGN, error)))
        return false;
    planned->input_width = target.width;
    if (!plan->repeat)
        planned->pass->update = target;
    bool sums = item->kind == WRITE_ADD || item->kind == WRITE_SUB;
    return plan_input(plan, planned, sums ? MERGE_SUM : MERGE_LAST, BOUND_FINITE, error) &&
           (!item->return_values || plan_output(plan, planned, planned->slot, error));
}

static bool plan_item(struct plan *plan, struct planned_item *planned, struct error *error)
{
    const struct variable *variable = planned->pass->variable;
    if (!item_suit_growth(&planned->item, plan->kind, variable, plan->request->arena, error))
        return false;
    const struct selection *rows = &planned->item->rows;
    if (!dtype_check(rows->dtype, variable->definition.dtype, error) ||
        !variable_check_rows(&plan->shard->store, variable, rows, error))
        return false;
    if (!rows->has_ids)
        plan_run(planned->pass, rows);
    planned->row_count = rows->has_ids ? rows->id_count : planned->pass->run_count;
    planned->input_width = variable->definition.width;

    bool ok = plan->kind == DATA_PULL    ? plan_output(plan, planned, planned->item->slot, error)
              : plan->kind == DATA_WRITE ? plan_write(plan, planned, error)
                                         : plan_push(plan, planned, error);
    return ok && (!rows->has_ids || plan_refs(planned, plan->request->arena, error)) &&
           (!variable->keyed || plan_keys(planned, plan->request->arena, error));
}

static enum key_use use_of_keys(const struct plan *plan, const struct item *item)
{
    if (plan->kind == DATA_PULL)
        return item->read_only || (item->slot && item->slot[0]) ? KEY_READ : KEY_PULL;
    if (plan->kind == DATA_WRITE)
        return plan->repeat ? KEY_READ : KEY_WRITE;
    return plan->kind == DATA_DRY_RUN || plan->kind == DATA_STAGE ? KEY_COMING_PUSH : KEY_PUSH;
}

static bool acquire_variables(struct plan *plan, struct error *error)
{
    struct data_request *request = plan->request;
    size_t count = request->item_count;
    if (!(plan->items = arena_zeros(request->arena, count, sizeof *plan->items)) ||
        !(plan->set.updates = arena_zeros(request->arena, count, sizeof *plan->set.updates)) ||
        !(plan->lookups.lookups = arena_array(request->arena, count, sizeof(void *))))
        return fail_no_memory(error);
    for (; plan->set.count < count; plan->set.count++) {
        const struct item *item = &request->items[plan->set.count];
        const char *name = item->rows.variable;
        struct variable *variable =
            item->initial && request->origin.client
                ? shard_acquire_held(plan->shard, name, request->origin.client, error)
                : catalog_acquire(&plan->shard->store, name, error);
        if (!variable)
            return false;
        struct planned_item *planned = &plan->items[plan->set.count];
        planned->item = item;
        planned->pass = &plan->set.updates[plan->set.count].pass;
        planned->pass->variable = variable;
        if (variable->keyed) {
            planned->lookup =
                (struct key_lookup){variable, use_of_keys(plan, item), item->continues};
            plan->lookups.lookups[plan->lookups.count++] = &planned->lookup;
        }
    }
    plan->lookups.passes_limit = plan->passes_limit;
    keys_hold(&plan->lookups);
    return true;
}

/* Puts the pass on its keys' rows, in arrays that may have moved since it was planned. */
static bool aim_at_rows(const struct plan *plan, struct planned_item *planned, struct error *error)
{
    struct pass *pass = planned->pass;
    const struct key_lookup *lookup = &planned->lookup;
    if (pass->update.weights) {
        double *step_squares = pass->update.step_squares;
        pass->update = pass->variable->arrays;
        if (plan->kind == DATA_WRITE &&
            !variable_target(pass->variable, planned->slot, &pass->update, error))
            return false;
        pass->update.step_squares = step_squares;
    }
    if (pass->gather.weights) {
        if (!variable_source(pass->variable, planned->item->slot, &pass->gather, error))
            return false;
        planned->start = variable_source_start(pass->variable, &pass->gather);
    }
    pass->ref_count = 0;
    for (size_t i = 0; i < lookup->count; i++) {
        pass->refs[pass->ref_count] =
            (struct row_ref){lookup->rows[i], pass->ref_count, (uint64_t)lookup->keys[i]};
        pass->ref_count += lookup->rows[i] != NO_ROW;
    }
    if (pass->ref_count == lookup->count || !pass->update.weights)
        return true;
    size_t bytes = planned->input_width * dtype_size(variable_format(pass->variable).dtype);
    char *input = planned->admitted_input;
    for (size_t i = 0, kept = 0; i < lookup->count; i++)
        if (lookup->rows[i] != NO_ROW)
            memcpy(input + kept++ * bytes, (const char *)planned->input + i * bytes, bytes);
    planned->input = input;
    return true;
}

static bool changes_rows(const struct plan *plan)
{
    return (plan->kind == DATA_PUSH || plan->kind == DATA_WRITE) && !plan->repeat;
}

/* For the variables whose rows or keys it may change. */
static bool take_turns(struct plan *plan, struct error *error)
{
    if (!plan->shard->log)
        return true;
    struct turns *turns = &plan->turns;
    turns->variables = arena_array(plan->request->arena, plan->set.count, sizeof *turns->variables);
    if (!turns->variables)
        return fail_no_memory(error);
    for (const struct planned_item *planned = plan->items; planned < plan->items + plan->set.count;
         planned++)
        if (changes_rows(plan) || (planned->lookup.variable && planned->lookup.use != KEY_READ))
            turns->variables[turns->count++] = planned->pass->variable;
    keys_release(&plan->lookups);
    turns_take(plan->shard, turns);
    keys_hold(&plan->lookups);
    return true;
}

/* A staged push keeps all of its keys, since its step has yet to count them. */
static bool prepare_passes(struct plan *plan, struct error *error)
{
    struct arena *arena = plan->request->arena;
    if (plan->lookups.count &&
        !(take_turns(plan, error) &&
          keys_resolve(plan->shard, plan->set.batch, &plan->lookups, arena, error)))
        return false;
    if (!changes_rows(plan))
        turns_give_back(plan->shard, &plan->turns);
    for (size_t i = 0; i < plan->set.count; i++) {
        struct planned_item *planned = &plan->items[i];
        bool aims = planned->lookup.variable && plan->kind != DATA_STAGE;
        if ((aims && !aim_at_rows(plan, planned, error)) ||
            !plan->set.batch->device->prepare(plan->set.batch, planned->pass, arena, error))
            return fail_within(error, "variable '%s'", planned->item->rows.variable);
    }
    return plan->lookups.count || !changes_rows(plan) || take_turns(plan, error);
}

/* Passes keep their order if they share a variable, the scratch, or a dry run's sum. */
static bool plan_order(struct plan *plan, struct error *error)
{
    size_t count = plan->set.count;
    if (count < 2 || plan->kind == DATA_DRY_RUN || !plan->set.batch->device->start_together)
        return true;
    struct arena *arena = plan->request->arena;
    const struct pass **passes = arena_array(arena, count, sizeof *passes);
    int64_t *serials = arena_array(arena, count, sizeof *serials);
    if (!passes || !serials)
        return fail_no_memory(error);
    for (size_t i = 0; i < count; i++) {
        passes[i] = plan->items[i].pass;
        serials[i] = (int64_t)passes[i]->variable->serial;
        if (passes[i]->variable->definition.push_rules.whole_tensor)
            return true;
    }
    struct id_groups variables;
    if (!id_groups_find(&variables, serials, count, arena, error))
        return false;
    plan->set.together = variables.count == count ? passes : NULL;
    return true;
}

bool plan_request(struct plan *plan, struct error *error)
{
    struct data_request *request = plan->request;
    struct device *device = plan->shard->store.config.device;
    if (!(plan->set.batch = device->begin(device, error)) || !acquire_variables(plan, error))
        return false;
    for (size_t i = 0; i < plan->set.count; i++)
        if (!plan_item(plan, &plan->items[i], error))
            return fail_within(error, "variable '%s'", request->items[i].rows.variable);
    if (plan->input_used != request->input_bytes)
        return fail(error, ERROR_INVALID, "the payload has %zu bytes, but the items take %zu",
                    request->input_bytes, plan->input_used);
    plan->set.scratch = arena_array(request->arena, plan->scratch_bytes, 1);
    if (!plan->set.scratch)
        return fail_no_memory(error);
    if (!plan_order(plan, error) || !admit_output(plan, error))
        return false;
    bool allocates = plan->output_bytes && plan->output_bytes > request->space_bytes;
    void *output = allocates            ? malloc(plan->output_bytes)
                   : plan->output_bytes ? request->space
                                        : NULL;
    if (!output && plan->output_bytes)
        return fail_no_memory(error);
    if (!prepare_passes(plan, error)) {
        if (allocates)
            free(output);
        return false;
    }
    request->output = output;
    request->output_bytes = plan->output_bytes;
    return true;
}

void plan_unlock(struct plan *plan)
{
    if (plan->set.batch)
        plan->set.batch->device->end(plan->set.batch);
    turns_give_back(plan->shard, &plan->turns);
    keys_release(&plan->lookups);
}

void plan_release(struct plan *plan)
{
    for (size_t i = 0; i < plan->set.count; i++)
        variable_release(&plan->shard->store, plan->items[i].pass->variable);
}
