#include "client/files/blocks.h"

#include <stdlib.h>

#include "common/values.h"

enum { BLOCK_BYTES = 8 << 20 }; /* or one row, if that is larger */

/* What an id costs on its way through the library, which for narrow rows is most of a block. */
enum { ID_BYTES = 32 };

struct blocks {
    size_t rows;
    size_t block_rows;
    void *buffer;
};

static struct blocks blocks_new(size_t rows, size_t width, enum paramd_dtype dtype, bool with_ids)
{
    size_t row_bytes = width * paramd_dtype_size(dtype) + (with_ids ? ID_BYTES : 0);
    size_t bytes = row_bytes > BLOCK_BYTES ? row_bytes : BLOCK_BYTES;
    return (struct blocks){rows, bytes / row_bytes, malloc(bytes)};
}

/* How many rows the block from `first` on has: 0 after the last. */
static size_t rows_at(const struct blocks *blocks, size_t first)
{
    size_t left = blocks->rows - first;
    return left < blocks->block_rows ? left : blocks->block_rows;
}

bool blocks_download(struct file_task *task, const struct selection *selection,
                     enum paramd_dtype dtype, struct replacement *file, uint64_t *not_finite,
                     struct error *error)
{
    struct blocks blocks = blocks_new(selection->rows, selection->width, dtype, selection->ids);
    if (!blocks.buffer)
        return fail_no_memory(error);
    size_t first = 0;
    bool ok;
    do { /* Even with no rows, so that a wrong slot is refused. */
        size_t rows = rows_at(&blocks, first);
        struct paramd_pull_item item = {
            .variable = selection->variable,
            .rows = selection->ids ? paramd_ids64(selection->ids + first, rows)
                                   : paramd_range((int64_t)first, rows),
            .values = blocks.buffer,
            .count = rows * selection->width,
            .dtype = dtype,
            .slot = selection->slot,
            .read_only = paramd_variable_keyed(selection->variable),
        };
        size_t bytes = item.count * paramd_dtype_size(dtype);
        ok = task_goes_on(task, error) &&
             task_succeeded(task, paramd_pull(task->client, &item, 1, &task->problem), error) &&
             replacement_write(file, item.values, bytes, error);
        if (ok)
            *not_finite += values_count_not_finite(item.values, item.count, (enum dtype)dtype);
        if (ok)
            task_advance(task, bytes);
        first += rows;
    } while (ok && rows_at(&blocks, first));
    free(blocks.buffer);
    return ok;
}

bool blocks_upload(struct file_task *task, const paramd_variable *variable,
                   const struct selection *slot, const void *ids, const struct mapped_file *file,
                   const struct array *array, struct error *error)
{
    enum paramd_dtype dtype = paramd_variable_dtype(variable);
    if (slot)
        dtype = (enum paramd_dtype)dtype_arithmetic((enum dtype)dtype);
    size_t width = slot ? slot->width : paramd_variable_width(variable);
    struct blocks blocks = blocks_new(array->count / width, width, dtype, ids);
    int64_t *aligned = ids ? calloc(blocks.block_rows, sizeof *aligned) : NULL;
    bool ok = (blocks.buffer && (aligned || !ids)) || fail_no_memory(error);
    for (size_t first = 0, rows; ok && (rows = rows_at(&blocks, first)); first += rows) {
        if (ids)
            memcpy(aligned, (const char *)ids + first * sizeof *aligned, rows * sizeof *aligned);
        struct paramd_write_item item = {
            .variable = variable,
            .rows = ids ? paramd_ids64(aligned, rows) : paramd_range((int64_t)first, rows),
            .values = blocks.buffer,
            .count = rows * width,
            .dtype = dtype,
            .kind = PARAMD_ASSIGN,
            .slot = slot ? slot->slot : NULL,
        };
        ok =
            task_goes_on(task, error) &&
            mapped_file_read(file, array, first * width, item.count, dtype, blocks.buffer, error) &&
            task_succeeded(task, paramd_write(task->client, &item, 1, &task->problem), error);
        if (ok)
            task_advance(task, item.count * paramd_dtype_size(array->dtype));
        if (!ok && first)
            error_append(error, "; the first %zu rows had already been assigned", first);
    }
    free(aligned);
    free(blocks.buffer);
    return ok;
}
