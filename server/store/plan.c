#include "server/store/plan.h"

#include <inttypes.h>
#include <stdlib.h>

#include "server/store/unsplit.h"

static bool check_selection(const struct selection *rows, const struct variable *variable,
                            struct error *error)
{
    const struct definition *definition = &variable->definition;
    if (!variable_check_fingerprint(variable, rows->fingerprint, error) ||
        !dtype_check(rows->dtype, definition->dtype, error) ||
        (rows->has_range && !range_check(rows->begin, rows->end, definition->rows, error)) ||
        !ids_check(rows->ids, rows->id_count, definition->rows, error))
        return false;
    for (size_t i = 0; i < rows->id_count; i++) {
        uint64_t row = (uint64_t)rows->ids[i];
        if (!row_index_has(&variable->index, row))
            return fail(error, ERROR_INVALID, "id %" PRIu64 " at offset %zu is on another shard",
                        row, i);
        if (rows->has_range && (row < rows->begin || row >= rows->end))
            return fail(error, ERROR_INVALID, "id %" PRIu64 " at offset %zu is outside the range",
                        row, i);
    }
    return true;
}

static void plan_run(struct pass *pass, const struct selection *rows)
{
    const struct variable *variable = pass->variable;
    pass->has_run = true;
    pass->run_count = variable->local_rows;
    if (rows->has_range) {
        pass->run_first = row_index_local(&variable->index, rows->begin);
        pass->run_count = row_index_local(&variable->index, rows->end) - pass->run_first;
    }
}

static bool plan_refs(struct planned_item *planned, struct arena *arena, struct error *error)
{
    struct pass *pass = &planned->pass;
    const struct selection *rows = &planned->item->rows;
    pass->ref_count = planned->merged ? planned->repeats.count : rows->id_count;
    pass->refs = arena_array(arena, pass->ref_count, sizeof *pass->refs);
    if (!pass->refs)
        return fail_no_memory(error);
    for (size_t i = 0; i < pass->ref_count; i++) {
        int64_t id = planned->merged ? planned->repeats.groups[i].id : rows->ids[i];
        pass->refs[i] = (struct row_ref){row_index_local(&pass->variable->index, (uint64_t)id), i,
                                         (uint64_t)id};
    }
    return true;
}

/* In the payload. */
static size_t item_bytes(const struct planned_item *planned, size_t width)
{
    return planned->row_count * row_bytes((struct row_format){planned->item->rows.dtype, width});
}

static bool merge_input(struct planned_item *planned, enum merge_kind kind, enum value_bound bound,
                        struct arena *arena, struct error *error)
{
    struct pass *pass = &planned->pass;
    const struct selection *rows = &planned->item->rows;
    struct row_format format = variable_format(pass->variable);
    if (!id_groups_build(&planned->repeats, rows->ids, rows->id_count, arena, error))
        return false;
    if (planned->repeats.count == rows->id_count)
        return true;
    if (kind == MERGE_SUM &&
        !merge_check(&planned->repeats, rows->id_count, format, planned->input, bound,
                     bound == BOUND_GRADIENT ? format.dtype : pass->variable->definition.dtype,
                     arena, error))
        return false;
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
    enum dtype wanted = variable_format(planned->pass.variable).dtype;
    if (planned->item->rows.dtype == wanted)
        return true;
    void *wide = arena_array(arena, count, dtype_size(wanted));
    if (!wide)
        return fail_no_memory(error);
    values_convert(planned->input, planned->item->rows.dtype, wide, wanted, count);
    planned->input = wide;
    return true;
}

static bool plan_input(struct plan *plan, struct planned_item *planned, enum merge_kind kind,
                       enum value_bound bound, struct error *error)
{
    const struct selection *rows = &planned->item->rows;
    const struct definition *definition = &planned->pass.variable->definition;
    size_t count = planned->row_count * definition->width;
    size_t bytes = item_bytes(planned, definition->width);
    size_t left = plan->request->input_bytes - plan->input_used;
    if (bytes > left)
        return fail(error, ERROR_INVALID,
                    "%" PRIu64 " rows of width %zu take %zu bytes, but the payload has %zu left",
                    planned->row_count, definition->width, bytes, left);
    const void *input = left ? (const char *)plan->request->input + plan->input_used : "";
    planned->input = input;
    plan->input_used += bytes;
    return values_check(input, count, rows->dtype, bound, error) &&
           (plan->verb != VERB_WRITE ||
            values_check_fit(input, count, rows->dtype, definition->dtype, error)) &&
           widen_input(planned, count, plan->request->arena, error) &&
           (!rows->has_ids || rows->distinct ||
            merge_input(planned, kind, bound, plan->request->arena, error));
}

static bool plan_output(struct plan *plan, struct planned_item *planned, const char *slot,
                        struct error *error)
{
    struct pass *pass = &planned->pass;
    if (!variable_source(pass->variable, slot, &pass->gather, error))
        return false;
    planned->output_offset = plan->output_bytes;
    plan->output_bytes += item_bytes(planned, pass->gather.width);
    if (plan->output_bytes > LIMIT_PAYLOAD_BYTES)
        return fail(error, ERROR_EXHAUSTED,
                    "a reply has at most %d bytes; ask for a range of rows at a time",
                    LIMIT_PAYLOAD_BYTES);
    enum dtype dtype = variable_format(pass->variable).dtype;
    if (!planned->merged && planned->item->rows.dtype == dtype)
        return true;
    planned->gathered = arena_array(plan->request->arena, planned->row_count * pass->gather.width,
                                    dtype_size(dtype));
    return planned->gathered || fail_no_memory(error);
}

static bool check_push(const struct plan *plan, const struct planned_item *planned,
                       struct error *error)
{
    const struct item *item = planned->item;
    const struct variable *variable = planned->pass.variable;
    const struct rule *rule = variable->definition.optimizer.rule;
    const struct open_step *open = plan->turn->open_step;
    if (!rule)
        return fail(error, ERROR_INVALID, "it has no optimizer, so it takes no pushes");
    if (rule->sets_weights && (item->clips || plan->verb == VERB_MEASURE))
        return fail(error, ERROR_INVALID, "%s sets the weights outright, so it takes no clipping",
                    rule->name);
    if (item->clips && !(item->clip_factor >= 0 && item->clip_factor <= 1))
        return fail(error, ERROR_INVALID, "clip_factor must be from 0 to 1, not %g",
                    item->clip_factor);
    if (variable->definition.push_rules.unsplit && (item->rows.has_range || item->continues))
        return fail(error, ERROR_INVALID, "it needs all rows at once, so its push cannot be split");
    if (item->clips && plan->request->staged)
        return fail(error, ERROR_INVALID, "a staged push takes no clip_factor");
    if (item->continues && !plan->request->staged &&
        (planned != plan->items || !open || open->sequence != plan->request->origin.sequence ||
         open->variable_serial != variable->serial))
        return fail(error, ERROR_ABORTED, "it did not end the chunk before, so it cannot continue");
    return push_check(variable->definition.push_rules, item->rows.has_ids,
                      item->has_lr ? &item->lr : NULL, error);
}

static bool plan_push(struct plan *plan, struct planned_item *planned, struct error *error)
{
    struct pass *pass = &planned->pass;
    const struct definition *definition = &pass->variable->definition;
    if (!check_push(plan, planned, error))
        return false;
    pass->kernel = (enum kernel_id)definition->optimizer.id;
    pass->update = pass->variable->arrays;
    pass->update.step_squares = plan->verb == VERB_MEASURE ? &plan->request->step_squares : NULL;
    if (definition->push_rules.whole_table)
        plan_run(pass, &planned->item->rows);
    if (unsplit_scratch_bytes(pass->variable) > plan->scratch_bytes)
        plan->scratch_bytes = unsplit_scratch_bytes(pass->variable);
    return plan_input(plan, planned, MERGE_SUM, BOUND_GRADIENT, error);
}

static bool plan_write(struct plan *plan, struct planned_item *planned, struct error *error)
{
    const struct item *item = planned->item;
    if ((unsigned)item->kind >= WRITE_KIND_COUNT)
        return fail(error, ERROR_INVALID, "there is no kind of write number %u", item->kind);
    if (!decay_check(item->decay, error))
        return false;
    planned->pass.kernel = KERNEL_WRITE + item->kind;
    if (!plan->turn->repeat)
        planned->pass.update = variable_weights(planned->pass.variable);
    bool sums = item->kind == WRITE_ADD || item->kind == WRITE_SUB;
    return plan_input(plan, planned, sums ? MERGE_SUM : MERGE_LAST, BOUND_FINITE, error) &&
           (!item->return_values || plan_output(plan, planned, NULL, error));
}

static bool plan_item(struct plan *plan, struct planned_item *planned, struct error *error)
{
    const struct selection *rows = &planned->item->rows;
    if (!check_selection(rows, planned->pass.variable, error))
        return false;
    if (!rows->has_ids)
        plan_run(&planned->pass, rows);
    planned->row_count = rows->has_ids ? rows->id_count : planned->pass.run_count;

    bool ok = plan->verb == VERB_PULL    ? plan_output(plan, planned, planned->item->slot, error)
              : plan->verb == VERB_WRITE ? plan_write(plan, planned, error)
                                         : plan_push(plan, planned, error);
    return ok && (!rows->has_ids || plan_refs(planned, plan->request->arena, error)) &&
           plan->batch->device->prepare(plan->batch, &planned->pass, plan->request->arena, error);
}

bool plan_request(struct plan *plan, struct error *error)
{
    struct data_request *request = plan->request;
    plan->items = arena_zeros(request->arena, request->item_count, sizeof *plan->items);
    if (!plan->items)
        return fail_no_memory(error);

    for (size_t i = 0; i < request->item_count; i++) {
        const struct item *item = &request->items[i];
        struct planned_item *planned = &plan->items[i];
        planned->item = item;
        planned->pass.variable = catalog_acquire(plan->store, item->rows.variable,
                                                 item->initial ? request->origin.client : 0, error);
        if (!planned->pass.variable)
            return false;
        plan->item_count++;
        if (!plan_item(plan, planned, error))
            return fail_within(error, "variable '%s'", item->rows.variable);
    }
    if (plan->input_used != request->input_bytes)
        return fail(error, ERROR_INVALID, "the payload has %zu bytes, but the items take %zu",
                    request->input_bytes, plan->input_used);
    plan->scratch = arena_array(request->arena, plan->scratch_bytes, 1);
    if (!plan->scratch)
        return fail_no_memory(error);
    request->output_bytes = plan->output_bytes;
    request->output = plan->output_bytes ? malloc(plan->output_bytes) : NULL;
    return request->output || !plan->output_bytes || fail_no_memory(error);
}
