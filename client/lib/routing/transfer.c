#include "client/lib/routing/transfer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/routing/rows.h"

_Static_assert((int)PARAMD_MOVING_AVERAGE == PARAMD__WRITE_ITEM__KIND__MOVING_AVERAGE,
               "kinds of write have one numbering");

/* What the three kinds of item have in common. */
struct tensor {
    const paramd_variable *variable;
    struct paramd_rows rows;
    const void *buffer;
    size_t count;
    enum paramd_dtype dtype;
    enum paramd_wire wire;
    const char *slot;
};

static int compare_ids(const void *a, const void *b)
{
    int64_t left = ((const struct id_group *)a)->id;
    int64_t right = ((const struct id_group *)b)->id;
    return (left > right) - (left < right);
}

static int compare_positions(const void *a, const void *b)
{
    uint32_t left = ((const struct id_group *)a)->first;
    uint32_t right = ((const struct id_group *)b)->first;
    return (left > right) - (left < right);
}

/* Chunks for a whole-table rule must cover the table range by range. */
static bool goes_in_order_of_ids(const struct transfer *transfer)
{
    return transfer_is_push(transfer) && transfer->rule->push_rules.whole_table;
}

static bool sort_by_shard(struct call *call, struct transfer *transfer)
{
    const struct cluster_map *map = call->map;
    struct placement placement = transfer->variable->placement;
    struct id_groups *ids = &transfer->ids;
    size_t *starts = arena_zeros(&call->arena, map->shard_count + 2, sizeof *starts);
    transfer->shard_starts = starts;
    if (!starts)
        return false;
    if (placement_on_one_shard(placement, map)) {
        starts[placement_shard(placement, map, 0) + 1] = ids->count;
        return true;
    }
    struct id_group *sorted = arena_array(&call->arena, ids->count, sizeof *sorted);
    if (!sorted)
        return false;
    /* Counted two places up, so that filling moves each start to where it belongs. */
    for (size_t i = 0; i < ids->count; i++)
        starts[placement_shard(placement, map, (uint64_t)ids->groups[i].id) + 2]++;
    for (uint32_t shard = 1; shard <= map->shard_count; shard++)
        starts[shard + 1] += starts[shard];
    for (size_t i = 0; i < ids->count; i++)
        sorted[starts[placement_shard(placement, map, (uint64_t)ids->groups[i].id) + 1]++] =
            ids->groups[i];
    ids->groups = sorted;
    return true;
}

static bool route_ids(struct call *call, struct paramd_rows rows, struct transfer *transfer,
                      struct error *error)
{
    struct chosen_rows chosen;
    struct arena *arena = &call->arena;
    struct recent_pulls *pulled = &((paramd_variable *)transfer->variable)->recent_pulls;
    if (!rows_read_ids(transfer->variable, rows, arena, &chosen, error))
        return false;
    bool is_known = transfer->operation == OPERATION_PUSH &&
                    pulled_ids_recall(pulled, chosen.ids, rows.count, arena, &transfer->ids);
    if (!is_known && !id_groups_find(&transfer->ids, chosen.ids, rows.count, arena, error))
        return false;
    if (transfer->operation == OPERATION_PULL && !transfer->item.pull.read_only)
        pulled_ids_remember(pulled, chosen.ids, &transfer->ids);
    if (goes_in_order_of_ids(transfer))
        qsort(transfer->ids.groups, transfer->ids.count, sizeof(struct id_group), compare_ids);
    return sort_by_shard(call, transfer) || fail_no_memory(error);
}

/* Puts merged input, which was in the order of `before`, in that of the groups. */
static bool reorder_input(struct call *call, struct transfer *transfer,
                          const struct id_group *before)
{
    const struct id_groups *ids = &transfer->ids;
    size_t bytes = row_bytes(transfer->format);
    uint32_t *row_at = arena_array(&call->arena, ids->positions, sizeof *row_at);
    char *rows = arena_array(&call->arena, ids->count, bytes);
    if (!row_at || !rows)
        return false;
    for (uint32_t i = 0; i < ids->count; i++)
        row_at[before[i].first] = i;
    for (size_t i = 0; i < ids->count; i++)
        memcpy(rows + i * bytes,
               (const char *)transfer->input + row_at[ids->groups[i].first] * bytes, bytes);
    transfer->input = rows;
    return true;
}

bool transfer_route_again(struct call *call, struct transfer *transfer)
{
    struct id_groups *ids = &transfer->ids;
    const struct id_group *before = ids->groups;
    if (!transfer->has_ids)
        return true;
    if (!(ids->groups = arena_copy(&call->arena, before, ids->count, sizeof *before)))
        return false;
    qsort(ids->groups, ids->count, sizeof *before,
          goes_in_order_of_ids(transfer) ? compare_ids : compare_positions);
    return sort_by_shard(call, transfer) &&
           (!transfer->input_merged || reorder_input(call, transfer, before));
}

static bool select_rows(struct paramd_rows rows, struct transfer *transfer, struct error *error)
{
    struct chosen_rows chosen;
    if (rows.kind == PARAMD_ROW_RANGE && transfer->operation == OPERATION_PUSH)
        return fail(error, ERROR_INVALID, "a push takes ids or all rows, not a range");
    if (!rows_count(transfer->variable, rows, &chosen, error))
        return false;
    transfer->has_ids = rows_have_ids(rows);
    transfer->begin = chosen.first;
    transfer->end = transfer->has_ids ? transfer->variable->rows : chosen.first + chosen.count;
    return true;
}

static bool choose_slot(struct transfer *transfer, const char *name, struct error *error)
{
    if (!name || !name[0])
        return true;
    int slot = slot_find(&transfer->rule->slots, name, error);
    if (slot < 0)
        return false;
    transfer->slot = transfer->rule->slots.names[slot];
    transfer->nonnegative = transfer->rule->slots.nonnegative[slot];
    *(transfer->operation == OPERATION_PULL ? &transfer->item.pull.slot
                                            : &transfer->item.write.slot) = (char *)transfer->slot;
    transfer->format.width = transfer->rule->slots.widths[slot];
    return true;
}

static bool choose_format(struct tensor tensor, struct transfer *transfer, struct error *error)
{
    transfer->format = (struct row_format){wire_dtype(tensor.wire, (enum dtype)tensor.dtype),
                                           tensor.variable->format.width};
    transfer->output_dtype = (enum dtype)tensor.dtype;
    return wire_check(tensor.wire, error) &&
           dtype_check((enum dtype)tensor.dtype, tensor.variable->format.dtype, error) &&
           choose_slot(transfer, tensor.slot, error);
}

static bool read_tensor(struct call *call, struct tensor tensor, struct transfer *transfer,
                        struct error *error)
{
    transfer->variable = tensor.variable;
    transfer->rule = tensor.variable->rule;
    transfer->given = tensor.buffer;
    transfer->given_bytes = tensor.count * dtype_size((enum dtype)tensor.dtype);
    if (!choose_format(tensor, transfer, error) || !select_rows(tensor.rows, transfer, error))
        return false;
    uint64_t rows = transfer->has_ids ? tensor.rows.count : transfer->end - transfer->begin;
    return buffer_check(tensor.buffer, tensor.count, rows, transfer->format.width, error) &&
           (!transfer->has_ids || route_ids(call, tensor.rows, transfer, error));
}

static bool convert_input(struct call *call, struct transfer *transfer, size_t count,
                          enum dtype from, enum dtype to, struct error *error)
{
    if (from == to)
        return true;
    void *converted = arena_array(&call->arena, count, dtype_size(to));
    if (!converted)
        return fail_no_memory(error);
    values_convert(transfer->input, from, converted, to, count);
    bool fits = values_within(converted, count, to, BOUND_FINITE) ||
                values_check_fit(transfer->input, count, from, to, error);
    transfer->input = converted;
    return fits;
}

/* What the input must fit in: a write's values become weights, or a slot. */
static enum dtype stored_dtype(const struct transfer *transfer)
{
    if (transfer->slot)
        return dtype_arithmetic(transfer->variable->format.dtype);
    return transfer->operation == OPERATION_WRITE ? transfer->variable->format.dtype
                                                  : transfer->format.dtype;
}

static bool is_repeated(const struct id_groups *ids, const struct id_group *group)
{
    for (size_t at = group->first + 1; at < ids->positions; at++)
        if (ids->first[at] == group->first)
            return true;
    return false;
}

/* Sums are made in full precision, and only then rounded to 16 bits. */
static bool sum_then_narrow(struct call *call, struct transfer *transfer, struct tensor tensor,
                            enum value_bound bound, struct error *error)
{
    struct row_format wide = {dtype_arithmetic((enum dtype)tensor.dtype), transfer->format.width};
    struct row_format wire = transfer->format;
    if (!convert_input(call, transfer, tensor.count, (enum dtype)tensor.dtype, wide.dtype, error))
        return false;
    const char *sum = merge_sum_all(&transfer->ids, wide, transfer->input, &call->arena);
    size_t count = transfer->ids.count * wire.width;
    char *sums = arena_array(&call->arena, transfer->ids.count, row_bytes(wire));
    if (!sum || !sums)
        return fail_no_memory(error);
    values_convert(sum, wide.dtype, sums, wire.dtype, count);
    enum dtype of_variable = transfer->variable->format.dtype;
    enum value_bound on_wire = bound_before_widening(bound, wire.dtype, of_variable);
    bool all_fit = values_within(sums, count, wire.dtype, on_wire) &&
                   values_check_fit(sums, count, wire.dtype, stored_dtype(transfer), error);
    for (size_t i = 0; !all_fit && i < transfer->ids.count; i++, sum += row_bytes(wide)) {
        const struct id_group *group = &transfer->ids.groups[i];
        const char *row = sums + i * row_bytes(wire);
        bool in_bounds = values_within(row, wire.width, wire.dtype, on_wire) ||
                         (values_check_fit(sum, wire.width, wide.dtype, wire.dtype, error) &&
                          values_check(row, wire.width, wire.dtype, bound, of_variable, error));
        if (!in_bounds ||
            !values_check_fit(row, wire.width, wire.dtype, stored_dtype(transfer), error))
            return fail_within(
                error, "in the %s id %" PRId64,
                is_repeated(&transfer->ids, group) ? "sum for the repeated" : "row of", group->id);
    }
    transfer->input = sums;
    transfer->input_merged = true;
    return true;
}

/* Checks the input, and brings it into the wire's format. */
static bool prepare_input(struct call *call, struct transfer *transfer, struct tensor tensor,
                          enum value_bound bound, struct error *error)
{
    enum dtype given = (enum dtype)tensor.dtype;
    enum dtype of_variable = transfer->variable->format.dtype;
    struct row_format wire = transfer->format;
    bool sums = transfer->has_ids && transfer->merge == MERGE_SUM &&
                transfer->ids.count < tensor.rows.count;
    /* Within these bounds no sum or rounding can fail, so those can wait for the copy. */
    bool is_bfloat16 = wire.dtype == DTYPE_BF16;
    transfer->narrows = given == DTYPE_F32 && dtype_half(wire.dtype) && (is_bfloat16 || !sums) &&
                        values_within(transfer->input, tensor.count, given,
                                      is_bfloat16 ? BOUND_MODEST : BOUND_FLOAT16);
    if (transfer->narrows)
        return true;
    if (sums && !dtype_half(wire.dtype))
        return merge_check(&transfer->ids, tensor.rows.count, wire, transfer->input, bound,
                           stored_dtype(transfer), &call->arena, error);
    if (!values_check(transfer->input, tensor.count, given, bound, of_variable, error))
        return false;
    if (sums)
        return sum_then_narrow(call, transfer, tensor, bound, error);
    return given == wire.dtype ||
           (convert_input(call, transfer, tensor.count, given, wire.dtype, error) &&
            values_check(transfer->input, tensor.count, wire.dtype, bound, of_variable, error));
}

static bool prefix_variable(const struct transfer *transfer, struct error *error)
{
    return fail_within(error, "variable '%s'", transfer->variable->name);
}

bool transfer_pull(struct call *call, const struct paramd_pull_item *item, struct transfer *out,
                   struct error *error)
{
    *out = (struct transfer){OPERATION_PULL, .output = item->values,
                             .item.pull = PARAMD__PULL_ITEM__INIT};
    out->item.pull.read_only = item->read_only;
    struct tensor tensor = {item->variable, item->rows, item->values, item->count,
                            item->dtype,    item->wire, item->slot};
    return read_tensor(call, tensor, out, error) || prefix_variable(out, error);
}

static bool check_push(const struct paramd_push_item *item, const struct handle_rule *rule,
                       struct error *error)
{
    if (!rule->takes_pushes)
        return fail(error, ERROR_INVALID, "it has no optimizer, so it takes no pushes");
    if (!item->has_lr && item->lr != 0)
        return fail(error, ERROR_INVALID, "its push has an lr, but has_lr is not set");
    return push_check(rule->push_rules, item->rows.kind != PARAMD_ALL_ROWS,
                      item->has_lr ? &item->lr : NULL, error);
}

bool transfer_push(struct call *call, const struct paramd_push_item *item, struct transfer *out,
                   struct error *error)
{
    *out = (struct transfer){OPERATION_PUSH, .input = item->gradient,
                             .item.push = PARAMD__PUSH_ITEM__INIT, .merge = MERGE_SUM};
    if (item->has_lr) {
        out->item.push.own_lr_case = PARAMD__PUSH_ITEM__OWN_LR_LR;
        out->item.push.lr = item->lr;
    }
    struct tensor tensor = {item->variable, item->rows,  item->gradient,
                            item->count,    item->dtype, item->wire};
    return (read_tensor(call, tensor, out, error) && check_push(item, out->rule, error) &&
            prepare_input(call, out, tensor, BOUND_GRADIENT, error)) ||
           prefix_variable(out, error);
}

static bool check_write(const struct paramd_write_item *item, const struct transfer *transfer,
                        struct error *error)
{
    if ((unsigned)item->kind > PARAMD_MOVING_AVERAGE)
        return fail(error, ERROR_INVALID, "there is no kind of write number %d", item->kind);
    return decay_check(item->decay, error) &&
           (!transfer->slot ||
            slot_write_check(transfer->slot, item->kind == PARAMD_ASSIGN, error));
}

bool transfer_write(struct call *call, const struct paramd_write_item *item, struct transfer *out,
                    struct error *error)
{
    bool sums = item->kind == PARAMD_ADD || item->kind == PARAMD_SUB;
    *out = (struct transfer){OPERATION_WRITE, .input = item->values, .output = item->result,
                             .item.write = PARAMD__WRITE_ITEM__INIT,
                             .merge = sums ? MERGE_SUM : MERGE_LAST};
    out->item.write.kind = (Paramd__WriteItem__Kind)item->kind;
    out->item.write.draw = ++((paramd_variable *)item->variable)->writes;
    out->item.write.decay = item->decay;
    out->item.write.return_values = item->result != NULL;
    struct tensor tensor = {item->variable, item->rows,  item->values,
                            item->count,    item->dtype, .slot = item->slot};
    return (read_tensor(call, tensor, out, error) && check_write(item, out, error) &&
            prepare_input(call, out, tensor, BOUND_FINITE, error) &&
            values_check_fit(item->values, item->count, (enum dtype)item->dtype, stored_dtype(out),
                             error) &&
            (!out->nonnegative ||
             values_check_nonnegative(item->values, item->count, (enum dtype)item->dtype, out->slot,
                                      error))) ||
           prefix_variable(out, error);
}

bool transfer_delete(struct call *call, const paramd_variable *variable, struct paramd_rows keys,
                     struct transfer *out, struct error *error)
{
    *out = (struct transfer){OPERATION_DELETE, variable, variable->rule,
                             .item.delete = PARAMD__DELETE_ITEM__INIT};
    return (keyed_check(variable->placement.keyed, error) && select_rows(keys, out, error) &&
            route_ids(call, keys, out, error)) ||
           prefix_variable(out, error);
}
