#include "client/lib/routing/chunks.h"

#include <string.h>

#include "client/lib/routing/repeats.h"
#include "common/streaming.h"
#include "kernels/inline.h"

enum {
    /*
     * Small enough to stay in cache, and for a shard to apply one while the next is on its way. A
     * power of two of rows fits whole, with their ids.
     */
    CHUNK_BYTES = 9 << 17,
    LEAST_CHUNK_BYTES = 1 << 16,
    ENOUGH_BYTES = 1 << 19, /* for a message to take no further item */
    ITEM_BYTES = 512        /* more than any item's own fields take */
};

_Static_assert(CHUNK_BYTES / ITEM_BYTES < LIMIT_MESSAGE_ITEMS, "a chunk has few enough items");

/* The message that is being filled for one shard. */
struct outbox {
    struct message *message;
    struct piece *last;
    size_t bytes;
    size_t most_bytes, most_change_bytes; /* of a message that reads, and of one that changes */
    uint32_t changes; /* messages so far that count as chunks of the call's sequence number */
};

static struct run_cursor runs_of(const struct call *call, const struct transfer *transfer,
                                 uint32_t shard, uint64_t begin, uint64_t end)
{
    return (struct run_cursor){transfer->variable->placement, call->map, shard, begin, end};
}

WIDE_CLONES static void write_pieces(const struct message *message, void *payload)
{
    char *out = payload;
    for (const struct piece *piece = message->contents; piece; piece = piece->next) {
        const struct transfer *transfer = piece->transfer;
        size_t bytes = row_bytes(transfer->format);
        if (transfer->has_ids) {
            repeats_merge(transfer, piece->first_group, piece->row_count, out);
            out += piece->row_count * bytes;
            continue;
        }
        struct run_cursor runs =
            runs_of(message->call, transfer, message->shard, piece->begin, piece->end);
        for (uint64_t count; (count = run_cursor_next(&runs, UINT64_MAX));) {
            size_t at = (runs.row - count - transfer->begin) * bytes;
            if (transfer->narrows)
                values_convert((const char *)transfer->input + 2 * at, DTYPE_F32, out,
                               transfer->format.dtype, count * transfer->format.width);
            else
                stream_copy(out, (const char *)transfer->input + at, count * bytes);
            out += count * bytes;
        }
    }
}

/* `count` rows to the caller's buffer, from its row `first` on. */
static void read_rows(struct payload *payload, const struct transfer *transfer, size_t first,
                      size_t count)
{
    enum { TILE = 1024 };
    struct row_format wire = transfer->format;
    size_t size = dtype_size(transfer->output_dtype);
    char *out = (char *)transfer->output + first * wire.width * size;
    if (wire.dtype == transfer->output_dtype) {
        payload_read(payload, out, count * row_bytes(wire));
        return;
    }
    for (size_t done = 0, all = count * wire.width; done < all; done += TILE) {
        uint16_t narrow[TILE];
        size_t length = all - done < TILE ? all - done : TILE;
        const void *from = payload_take_whole(payload, length * sizeof *narrow);
        if (!from)
            payload_read(payload, narrow, length * sizeof *narrow);
        values_convert(from ? from : narrow, wire.dtype, out + done * size, transfer->output_dtype,
                       length);
    }
}

/* Each to its id's first position, and from there to the others. */
WIDE_CLONES static void read_rows_by_id(struct payload *payload, const struct piece *piece)
{
    const struct transfer *transfer = piece->transfer;
    const struct id_groups *ids = &transfer->ids;
    size_t bytes = transfer->format.width * dtype_size(transfer->output_dtype);
    bool is_as_sent = transfer->format.dtype == transfer->output_dtype;
    for (size_t i = piece->first_group, end = i + piece->row_count; i < end; i++) {
        struct id_group group = ids->groups[i];
        const void *row = is_as_sent ? payload_take_whole(payload, bytes) : NULL;
        if (row)
            stream_copy((char *)transfer->output + group.first * bytes, row, bytes);
        else
            read_rows(payload, transfer, group.first, 1);
    }
    repeats_spread(transfer, piece->first_group, piece->row_count);
}

static void read_pieces(const struct message *message, struct payload *payload)
{
    for (const struct piece *piece = message->contents; piece; piece = piece->next) {
        const struct transfer *transfer = piece->transfer;
        if (!transfer->output)
            continue;
        if (transfer->has_ids) {
            read_rows_by_id(payload, piece);
            continue;
        }
        struct run_cursor runs =
            runs_of(message->call, transfer, message->shard, piece->begin, piece->end);
        for (uint64_t count; (count = run_cursor_next(&runs, UINT64_MAX));)
            read_rows(payload, transfer, runs.row - count - transfer->begin, count);
    }
}

static const struct payload_codec pieces_codec = {write_pieces, read_pieces};

static size_t row_cost(const struct transfer *transfer)
{
    return row_bytes(transfer->format) + (transfer->has_ids ? sizeof(int64_t) : 0);
}

/* A shard that has little request memory for each client gets smaller ones. */
static size_t chunk_bytes_for(size_t window)
{
    return !window || window > CHUNK_BYTES ? CHUNK_BYTES
           : window < LEAST_CHUNK_BYTES    ? LEAST_CHUNK_BYTES
                                           : window;
}

/*
 * A shard may refuse a chunk for its new keys. So changes of keyed variables are cut in the same
 * places on every transport, and what fails whole on one fails whole on all.
 */
static void choose_sizes(struct outbox *outbox, const struct link *link, bool changes_keys)
{
    size_t most = chunk_bytes_for(link->window_bytes), best = link->chunk_bytes;
    outbox->most_bytes = best && best < most ? best : most;
    outbox->most_change_bytes = changes_keys ? most : outbox->most_bytes;
}

/* How many rows the shard's next piece may have, in a new message if need be. 0 on failure. */
static size_t reserve_rows(struct call *call, struct outbox *outbox, uint32_t shard,
                           const struct transfer *transfer, bool continues)
{
    size_t cost = row_cost(transfer);
    size_t most =
        operations[transfer->operation].changes ? outbox->most_change_bytes : outbox->most_bytes;
    /* An item that would fit in a message of its own is not split. */
    size_t whole = cost * (transfer->has_ids
                               ? transfer->shard_starts[shard + 1] - transfer->shard_starts[shard]
                               : transfer->end - transfer->begin);
    size_t least = whole > cost && whole <= most ? whole : cost;
    if (!outbox->message || continues || outbox->message->operation != transfer->operation ||
        outbox->bytes >= ENOUGH_BYTES || outbox->bytes + least > most) {
        outbox->message = call_add(call, shard, transfer->operation);
        if (!outbox->message)
            return 0;
        outbox->message->codec = &pieces_codec;
        outbox->last = NULL;
        outbox->bytes = 0;
        if (operations[transfer->operation].changes)
            outbox->message->header.chunk = outbox->changes++;
    }
    if (transfer_is_push(transfer) && transfer->rule->push_rules.whole_tensor)
        return SIZE_MAX;
    return cost > most ? 1 : (most - outbox->bytes) / cost;
}

static bool add_piece(struct call *call, struct outbox *outbox, struct piece piece)
{
    struct transfer *transfer = piece.transfer;
    struct piece *added = arena_copy(&call->arena, &piece, 1, sizeof piece);
    if (!added ||
        (transfer->has_ids && piece.row_count &&
         !repeats_prepare(transfer, piece.row_count == transfer->ids.count, &call->arena)))
        return false;
    if (outbox->last)
        outbox->last->next = added;
    else
        outbox->message->contents = added;
    outbox->last = added;
    outbox->bytes += ITEM_BYTES + piece.row_count * row_cost(transfer);
    size_t bytes = piece.row_count * row_bytes(transfer->format);
    outbox->message->send_bytes += transfer->input ? bytes : 0;
    outbox->message->receive_bytes += transfer->output ? bytes : 0;
    return true;
}

/* Each of the two fills `piece` with up to `most` rows, and says whether more are left. */
static bool take_ids(struct piece *piece, uint32_t shard, size_t most)
{
    const struct transfer *transfer = piece->transfer;
    size_t left = transfer->shard_starts[shard + 1] - piece->first_group;
    piece->row_count = left < most ? left : most;
    if (left > most && transfer_is_push(transfer) && transfer->rule->push_rules.whole_table)
        piece->end = (uint64_t)transfer->ids.groups[piece->first_group + most].id;
    return left > most;
}

static bool take_runs(const struct call *call, struct piece *piece, uint32_t shard, size_t most)
{
    struct run_cursor runs = runs_of(call, piece->transfer, shard, piece->begin, piece->end);
    while (piece->row_count < most && runs.row < runs.end)
        piece->row_count += run_cursor_next(&runs, most - piece->row_count);
    uint64_t reached = runs.row;
    bool more = run_cursor_next(&runs, 1);
    if (more)
        piece->end = reached;
    return more;
}

static bool has_rows(const struct call *call, const struct transfer *transfer, uint32_t shard)
{
    if (transfer->has_ids)
        return transfer->shard_starts[shard + 1] > transfer->shard_starts[shard];
    struct run_cursor runs = runs_of(call, transfer, shard, transfer->begin, transfer->end);
    return run_cursor_next(&runs, 1);
}

static bool add_pieces(struct call *call, struct outbox *outbox, uint32_t shard,
                       struct transfer *transfer)
{
    /* A push goes even with no rows, so that all of a variable's shards count the step. */
    if (!transfer_is_push(transfer) && !has_rows(call, transfer, shard))
        return true;
    struct piece piece = {NULL, transfer, transfer->has_ids ? transfer->shard_starts[shard] : 0,
                          .begin = transfer->begin};
    for (bool more = true; more; piece.continues = true) {
        size_t most = reserve_rows(call, outbox, shard, transfer, piece.continues);
        if (!most)
            return false;
        piece.row_count = 0;
        piece.end = transfer->end;
        more = transfer->has_ids ? take_ids(&piece, shard, most)
                                 : take_runs(call, &piece, shard, most);
        piece.goes_on = more;
        if (!add_piece(call, outbox, piece))
            return false;
        piece.first_group += piece.row_count;
        if (piece.end != transfer->end)
            piece.begin = piece.end;
    }
    return true;
}

static Paramd__Selection *write_selection(struct arena *arena, const struct piece *piece)
{
    const struct transfer *transfer = piece->transfer;
    Paramd__Selection *rows = message_new(arena, &paramd__selection__descriptor);
    if (!rows)
        return NULL;
    rows->variable = (char *)transfer->variable->name;
    rows->dtype = (Paramd__DType)transfer->format.dtype;
    rows->fingerprint = transfer->rule->fingerprint;
    if (piece->begin != 0 || piece->end != transfer->variable->rows) {
        rows->range = message_new(arena, &paramd__selection__range__descriptor);
        if (!rows->range)
            return NULL;
        rows->range->begin = piece->begin;
        rows->range->end = piece->end;
    }
    if (transfer->has_ids) {
        int64_t *ids = arena_array(arena, piece->row_count, sizeof *ids);
        rows->ids = message_new(arena, &paramd__selection__ids__descriptor);
        if (!ids || !rows->ids)
            return NULL;
        for (size_t i = 0; i < piece->row_count; i++)
            ids[i] = transfer->ids.groups[piece->first_group + i].id;
        rows->ids->values = ids;
        rows->ids->n_values = piece->row_count;
        rows->ids->distinct = true;
    }
    return rows;
}

/* These requests, and their items, begin with the same members. */
#define SAME_PLACE(type, kind, member)                                                             \
    _Static_assert(offsetof(Paramd__##type##kind, member) == offsetof(Paramd__Push##kind, member), \
                   #member)
#define LIKE_PUSH(type)               \
    SAME_PLACE(type, Item, rows);     \
    SAME_PLACE(type, Request, items); \
    SAME_PLACE(type, Request, n_items)
LIKE_PUSH(Pull);
LIKE_PUSH(Write);
LIKE_PUSH(Delete);
SAME_PLACE(Measure, Request, items);

static bool write_request(struct arena *arena, struct message *message)
{
    Paramd__PushRequest *request = message->request;
    size_t count = 0;
    for (const struct piece *piece = message->contents; piece; piece = piece->next)
        count++;
    request->items = arena_array(arena, count, sizeof *request->items);
    if (!request->items)
        return false;
    for (const struct piece *piece = message->contents; piece; piece = piece->next) {
        const struct transfer *transfer = piece->transfer;
        Paramd__PushItem *item = arena_copy(arena, &transfer->item, 1, sizeof transfer->item);
        if (!item)
            return false;
        item->rows = write_selection(arena, piece);
        if (!item->rows)
            return false;
        if (message->operation == OPERATION_PUSH) {
            item->continues = piece->continues;
            item->goes_on = piece->goes_on;
        }
        request->items[request->n_items++] = item;
    }
    return true;
}

bool chunks_add(const struct link_context *context, struct call *call, struct transfer *transfers,
                size_t count, const bool *shards, struct error *error)
{
    const struct cluster_map *map = call->map;
    struct outbox *outboxes = arena_zeros(&call->arena, map->shard_count, sizeof *outboxes);
    bool ok = outboxes;
    struct message **added = call->last;
    call->transfer_count = count;
    bool changes_keys = false;
    for (const struct transfer *each = transfers; each < transfers + count; each++)
        changes_keys |= operations[each->operation].changes && each->variable->placement.keyed;
    for (uint32_t shard = 0; ok && shard < map->shard_count; shard++)
        choose_sizes(&outboxes[shard], &context->links[shard], changes_keys);
    for (size_t i = 0; ok && i < count; i++) {
        transfers[i].place = i;
        struct shard_range range = placement_shards(transfers[i].variable->placement, map);
        for (uint32_t shard = range.first; ok && shard < range.end; shard++)
            ok = (shards && !shards[shard]) ||
                 add_pieces(call, &outboxes[shard], shard, &transfers[i]);
    }
    for (struct message *message = *added; ok && message; message = message->next)
        ok = !message->codec || write_request(&call->arena, message);
    return ok || fail_no_memory(error);
}
