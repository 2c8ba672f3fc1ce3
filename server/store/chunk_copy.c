#include "server/store/chunk_copy.h"

void chunk_copy_flush(struct chunk_copy *copy)
{
    if (!copy->pending.count)
        return;
    const struct row_chunk *chunk = copy->chunk;
    struct array_list list = variable_arrays(chunk->variable);
    struct row_copy rows = {chunk->variable, list.arrays, chunk->list.keys, copy->to_device,
                            copy->pending};
    for (size_t i = 0; i < rows.array_count; i++)
        rows.host[i] = chunk->columns[i] + copy->position * list.arrays[i].row_bytes;
    copy->batch->device->copy_rows(copy->batch, &rows);
    copy->pending.count = 0;
}

void chunk_copy_add(struct chunk_copy *copy, size_t position, struct row_span rows)
{
    if (position != copy->position + copy->pending.count ||
        rows.first != copy->pending.first + copy->pending.count) {
        chunk_copy_flush(copy);
        copy->position = position;
        copy->pending.first = rows.first;
    }
    copy->pending.count += rows.count;
}

void chunk_copy_add_runs(struct chunk_copy *copy)
{
    const struct row_chunk *chunk = copy->chunk;
    const struct row_index *index = &chunk->variable->index;
    size_t position = 0;
    for (const struct id_run *run = chunk->runs; run < chunk->runs + chunk->run_count; run++) {
        for (uint64_t id = run->first, end = id + run->count, count; id < end; id += count) {
            count = (UINT64_C(1) << index->block_shift) - row_within_block(index, id);
            count = count < end - id ? count : end - id;
            if (row_index_has(index, id))
                chunk_copy_add(copy, position,
                               (struct row_span){row_index_stored(index, id), count});
            position += count;
        }
    }
}

void chunk_move_row(struct row_chunk *chunk, size_t from, size_t to)
{
    for (size_t i = 0; from != to && i < chunk->list.count; i++) {
        size_t bytes = chunk->list.columns[i].row_bytes;
        memcpy(chunk->columns[i] + to * bytes, chunk->columns[i] + from * bytes, bytes);
    }
}
