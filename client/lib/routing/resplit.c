#include "client/lib/routing/resplit.h"

#include <stdlib.h>

#include "client/lib/routing/chunks.h"

/* A piece of a displaced message. */
struct leftover {
    const struct message *message;
    const struct piece *piece;
};

/* Only counts them if `out` is NULL. */
static size_t list_leftovers(const struct call *call, struct leftover *out)
{
    size_t count = 0;
    for (const struct message *message = call->messages; message; message = message->next)
        for (const struct piece *piece = message->is_displaced ? message->contents : NULL; piece;
             piece = piece->next, count++)
            if (out)
                out[count] = (struct leftover){message, piece};
    return count;
}

static int compare_places(const void *a, const void *b)
{
    size_t left = ((const struct leftover *)a)->piece->transfer->place;
    size_t right = ((const struct leftover *)b)->piece->transfer->place;
    return (left > right) - (left < right);
}

/* A write was applied, and only the values that it gives back are missing. */
static void turn_into_pull(struct transfer *transfer)
{
    transfer->operation = OPERATION_PULL;
    transfer->input = NULL;
    transfer->input_merged = false;
    transfer->item.pull = (Paramd__PullItem)PARAMD__PULL_ITEM__INIT;
    transfer->item.pull.read_only = true;
    if (transfer->slot)
        transfer->item.pull.slot = (char *)transfer->slot;
}

static struct id_group *add_rows(const struct call *call, struct leftover left,
                                 struct id_group *out)
{
    const struct piece *piece = left.piece;
    const struct transfer *transfer = piece->transfer;
    for (size_t i = 0; transfer->has_ids && i < piece->row_count; i++)
        *out++ = transfer->ids.groups[piece->first_group + i];
    struct run_cursor runs = {transfer->variable->placement, call->map, left.message->shard,
                              piece->begin, piece->end};
    for (uint64_t count; !transfer->has_ids && (count = run_cursor_next(&runs, UINT64_MAX));) {
        for (uint64_t row = runs.row - count; row < runs.row; row++) {
            uint32_t position = (uint32_t)(row - transfer->begin);
            *out++ = (struct id_group){(int64_t)row, position, position};
        }
    }
    return out;
}

/* Leaves a read only the rows of those pieces, by id. */
static bool narrow(struct call *call, const struct leftover *first, const struct leftover *end,
                   struct transfer *transfer)
{
    size_t count = 0;
    for (const struct leftover *left = first; left < end; left++)
        count += left->piece->row_count;
    if (count == (transfer->has_ids ? transfer->ids.count : transfer->end - transfer->begin))
        return true;
    struct id_group *groups = arena_array(&call->arena, count, sizeof *groups), *next = groups;
    if (!groups || (!transfer->has_ids && transfer->end - transfer->begin > UINT32_MAX))
        return false;
    for (const struct leftover *left = first; left < end; left++)
        next = add_rows(call, *left, next);
    if (!transfer->has_ids)
        transfer->ids = (struct id_groups){.positions = count};
    transfer->ids.groups = groups;
    transfer->ids.count = count;
    transfer->has_ids = true;
    transfer->begin = 0;
    transfer->end = transfer->variable->rows;
    return true;
}

/* The transfers that are left, in their order, by the call's old map. NULL without memory. */
static struct transfer *find_transfers(struct call *call, size_t *count)
{
    size_t listed = list_leftovers(call, NULL);
    struct leftover *all = arena_array(&call->arena, listed, sizeof *all);
    struct transfer *transfers = arena_array(&call->arena, call->transfer_count, sizeof *transfers);
    if (!all || !transfers)
        return NULL;
    list_leftovers(call, all);
    qsort(all, listed, sizeof *all, compare_places);
    for (const struct leftover *first = all, *end; first < all + listed; first = end) {
        for (end = first; end < all + listed && compare_places(first, end) == 0;)
            end++;
        bool was_applied = first->message->in_doubt;
        call->began_before |= was_applied;
        if (was_applied && !first->piece->transfer->output)
            continue;
        struct transfer *transfer = &transfers[(*count)++];
        *transfer = *first->piece->transfer;
        transfer->by_position = NULL;
        if (was_applied)
            turn_into_pull(transfer);
        if (transfer->operation == OPERATION_PULL && !narrow(call, first, end, transfer))
            return NULL;
    }
    return transfers;
}

static const void *displaced_request(const struct call *call, enum operation_id operation)
{
    for (const struct message *message = call->messages; message; message = message->next)
        if (message->is_displaced && message->operation == operation)
            return message->request;
    return NULL;
}

bool resplit(const struct link_context *context, struct call *call)
{
    const Paramd__ApplyRequest *decision = displaced_request(call, OPERATION_APPLY);
    const Paramd__PushRequest *push = displaced_request(call, OPERATION_PUSH);
    struct message **added = call->last;
    size_t count = 0;
    struct transfer *transfers = find_transfers(call, &count);
    if (!transfers)
        return false;
    call->map = context->cluster.map;
    for (uint32_t shard = 0; decision && shard < call->map->shard_count; shard++) {
        struct message *message = call_add(call, shard, OPERATION_APPLY);
        if (!message)
            return false;
        ((Paramd__ApplyRequest *)message->request)->verdict = decision->verdict;
    }
    for (size_t i = 0; i < count; i++)
        if (!transfer_route_again(call, &transfers[i]))
            return false;
    if (!chunks_add(context, call, transfers, count, NULL, &(struct error){0}))
        return false;
    for (struct message *message = *added; push && message; message = message->next)
        if (message->operation == OPERATION_PUSH)
            ((Paramd__PushRequest *)message->request)->staged = push->staged;
    return true;
}
