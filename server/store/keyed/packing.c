/*
 * A stretch of rows at the end, and one with free rows, are copied to the host, and the second goes
 * back with its gaps filled. So scattered rows take three copies, even on a GPU.
 */
#include "server/store/keyed/packing.h"

enum { STRETCH_BYTES = 1 << 20, STRETCH_ROWS = 1 << 12 };

static uint32_t least(uint64_t a, uint64_t b)
{
    return (uint32_t)(a < b ? a : b);
}

static bool give_space(struct row_copy *copy, struct arena *arena)
{
    for (size_t i = 0; i < copy->array_count; i++)
        if (!(copy->host[i] = arena_array(arena, copy->rows.count, copy->arrays[i].row_bytes)))
            return false;
    return true;
}

static void copy_row(const struct row_copy *source, uint64_t from, const struct row_copy *target,
                     uint64_t to)
{
    for (size_t i = 0; i < source->array_count; i++) {
        size_t bytes = source->arrays[i].row_bytes;
        memcpy(target->host[i] + (to - target->rows.first) * bytes,
               source->host[i] + (from - source->rows.first) * bytes, bytes);
    }
}

static void move_rows(struct batch *batch, const struct row_copy *source, struct row_copy *target,
                      struct row_ref *moved)
{
    struct keyed *keyed = source->variable->keyed;
    struct key_table *table = &keyed->table;
    batch->device->copy_rows(batch, source);
    batch->device->copy_rows(batch, target);
    size_t count = 0;
    uint32_t to = (uint32_t)target->rows.first;
    uint64_t full = target->rows.first + target->rows.count;
    for (uint32_t from = table->end; from-- > source->rows.first && to < full;) {
        if (!bit_at(table->taken, from))
            continue;
        copy_row(source, from, target, to);
        key_table_move(table, from, to);
        moved[count++] = (struct row_ref){to};
        to = key_table_next_free(table, to);
    }
    target->to_device = true;
    batch->device->copy_rows(batch, target);
    changes_note_refs(&source->variable->changes, moved, count);
    keyed->shrinking.fill_from = to;
    source->variable->moves++;
}

bool keyed_pack(struct batch *batch, struct variable *variable, uint32_t bound)
{
    const struct key_table *table = &variable->keyed->table;
    struct array_list list = variable_arrays(variable);
    uint32_t most = least(STRETCH_BYTES / list.row_bytes, STRETCH_ROWS);
    most += !most;
    uint32_t from = key_table_next(table, table->end - least(table->end - bound, most));
    uint32_t to = key_table_next_free(table, variable->keyed->shrinking.fill_from);
    if (to >= bound)
        to = key_table_next_free(table, 0);
    struct row_copy source = {variable, list.arrays, list.count, .rows = {from, table->end - from}};
    struct row_copy target = {variable, list.arrays, list.count,
                              .rows = {to, least(bound - to, most)}};
    struct arena arena = {0};
    struct row_ref *moved = arena_array(&arena, most, sizeof *moved);
    bool ok = moved && give_space(&source, &arena) && give_space(&target, &arena) &&
              batch->device->prepare_copies(batch, most * list.row_bytes, &(struct error){0});
    if (ok)
        move_rows(batch, &source, &target, moved);
    arena_free(&arena);
    return ok;
}
