#include "client/lib/routing/repeats.h"

/* With many repeats, the first piece to be sent sums for all, and the last to arrive spreads. */
struct by_position {
    pthread_mutex_t mutex;
    uint32_t *places;
    char *sums; /* NULL if they go straight into the one piece's payload */
    bool has_sums;
    atomic_size_t rows_received;
};

static struct row_format input_format(const struct transfer *transfer)
{
    return (struct row_format){transfer->narrows ? DTYPE_F32 : transfer->format.dtype,
                               transfer->format.width};
}

bool repeats_prepare(struct transfer *transfer, bool is_whole, struct arena *arena)
{
    struct id_groups *ids = &transfer->ids;
    if (!ids->first || ids->next || transfer->by_position || ids->count == ids->positions)
        return true;
    if (transfer->merge != MERGE_SUM || !repeats_are_many(ids))
        return id_groups_link(ids, arena, &(struct error){0});
    struct by_position *work = transfer->by_position = arena_array(arena, 1, sizeof *work);
    if (!work)
        return false;
    *work = (struct by_position){PTHREAD_MUTEX_INITIALIZER};
    if (!transfer->input || transfer->input_merged)
        return true;
    return (work->places = arena_array(arena, ids->positions, sizeof *work->places)) &&
           ((is_whole && !transfer->narrows) ||
            (work->sums = arena_array(arena, ids->count, row_bytes(input_format(transfer)))));
}

static const char *sum_once(const struct transfer *transfer)
{
    struct by_position *work = transfer->by_position;
    pthread_mutex_lock(&work->mutex);
    if (!work->has_sums)
        merge_sum_into(&transfer->ids, input_format(transfer), transfer->input, work->places,
                       work->sums);
    work->has_sums = true;
    pthread_mutex_unlock(&work->mutex);
    return work->sums;
}

/* Sums are made only now, while the shard is busy with the message before. */
void repeats_merge(const struct transfer *transfer, size_t first, size_t count, void *out)
{
    const struct by_position *work = transfer->by_position;
    struct row_format given = input_format(transfer), wire = transfer->format;
    if (transfer->input_merged || (work && work->sums)) {
        const char *rows = transfer->input_merged ? transfer->input : sum_once(transfer);
        values_convert(rows + first * row_bytes(given), given.dtype, out, wire.dtype,
                       count * wire.width);
    } else if (work && count) {
        merge_sum_into(&transfer->ids, wire, transfer->input, work->places, out);
    } else if (transfer->narrows) {
        merge_sums_narrowing(&transfer->ids, first, count, wire.width, transfer->input, wire.dtype,
                             out);
    } else {
        merge_rows(&transfer->ids, first, count, transfer->merge, wire, transfer->input, out);
    }
}

void repeats_spread(const struct transfer *transfer, size_t first, size_t count)
{
    const struct id_groups *ids = &transfer->ids;
    struct by_position *work = transfer->by_position;
    size_t bytes = transfer->format.width * dtype_size(transfer->output_dtype);
    if (work && atomic_fetch_add(&work->rows_received, count) + count == ids->count)
        merge_spread_all(ids, bytes, transfer->output);
    for (size_t i = first; ids->next && i < first + count; i++)
        if (ids->groups[i].first != ids->groups[i].last)
            merge_spread(ids, i, bytes, transfer->output);
}
