/* Columns and chunks. The export and the import have files of their own. */
#include "server/store/rows.h"

#include "server/store/variable.h"

/* Stays in cache between being copied, hashed and written. It is exceeded only to hold one row. */
enum { CHUNK_BYTES = 1 << 20 };

_Static_assert(MAX_COLUMNS == MAX_ARRAYS + 2, "the arrays, the keys and the idle times");

static void add_column(struct column_list *list, struct column column)
{
    list->columns[list->count++] = column;
    list->row_bytes += column.row_bytes;
}

static void add_integers(struct column_list *list, const char *name, const char *type, size_t bytes)
{
    add_column(list, (struct column){name, bytes, .one_a_row = true, .integers = type});
}

struct column_list rows_columns(struct variable *variable, enum row_set set)
{
    struct column_list list = {0};
    if (set == ROWS_WAITING) {
        if (definition_admits(&variable->definition)) {
            add_integers(&list, "waiting_keys", "I64", sizeof(int64_t));
            add_integers(&list, "waiting_pushes", "U8", sizeof(uint8_t));
        }
        return list;
    }
    struct array_list arrays = variable_arrays(variable);
    for (; list.keys < (set == ROWS_WEIGHTS ? 1 : arrays.count); list.keys++) {
        const struct array *array = &arrays.arrays[list.keys];
        add_column(&list, (struct column){array->name, array->row_bytes, array->dtype,
                                          array->one_a_row, array->integers});
    }
    if (variable->definition.keyed)
        add_integers(&list, "keys", "I64", sizeof(int64_t));
    if (variable->definition.keyed && set == ROWS_FULL)
        add_integers(&list, "idle", "U64", sizeof(uint64_t));
    return list;
}

bool row_chunk_init(struct row_chunk *chunk, struct variable *variable, enum row_set set,
                    uint64_t rows, struct arena *arena)
{
    *chunk = (struct row_chunk){variable, set, rows_columns(variable, set)};
    size_t fitting = chunk->list.count ? CHUNK_BYTES / chunk->list.row_bytes : 0;
    chunk->capacity = rows < fitting ? rows : fitting;
    chunk->capacity += !chunk->capacity;
    for (size_t i = 0; i < chunk->list.count; i++)
        if (!(chunk->columns[i] =
                  arena_array(arena, chunk->capacity, chunk->list.columns[i].row_bytes)))
            return false;
    return variable->definition.keyed ||
           (chunk->runs = arena_array(arena, chunk->capacity, sizeof *chunk->runs));
}

void row_chunk_set_ids(struct row_chunk *chunk, const int64_t *ids)
{
    for (chunk->run_count = 0; chunk->run_count < chunk->count; chunk->run_count++)
        chunk->runs[chunk->run_count] = (struct id_run){(uint64_t)ids[chunk->run_count], 1};
}

void row_chunk_name_rows(struct row_chunk *chunk, struct run_cursor *ids)
{
    chunk->run_count = 0;
    for (uint64_t done = 0, count; done < chunk->count; done += count) {
        count = run_cursor_next(ids, chunk->count - done);
        chunk->runs[chunk->run_count++] = (struct id_run){ids->row - count, count};
    }
}
