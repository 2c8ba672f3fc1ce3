#include "server/store/finite.h"

#include "server/store/catalog.h"

uint64_t row_chunk_count_not_finite(const struct row_chunk *chunk)
{
    uint64_t found = 0;
    for (size_t i = 0; i < chunk->list.count; i++) {
        const struct column *column = &chunk->list.columns[i];
        if (!column->integers)
            found += values_count_not_finite(
                chunk->columns[i], chunk->count * column->row_bytes / dtype_size(column->dtype),
                column->dtype);
    }
    return found;
}

bool variable_count_not_finite(struct store *store, struct variable *variable, struct error *error)
{
    struct arena arena = {0};
    struct row_export export;
    struct row_chunk chunk;
    bool ok = (rows_export_begin(&export, store, variable, &arena) &&
               row_chunk_init(&chunk, variable, ROWS_FULL, export.rows[ROWS_FULL], &arena)) ||
              fail_no_memory(error);
    uint64_t found = 0;
    while (ok && (ok = rows_export(&export, &chunk, error)) && chunk.count)
        found += row_chunk_count_not_finite(&chunk);
    if (ok)
        variable_stats(variable)->not_finite = found;
    rows_export_end(&export);
    arena_free(&arena);
    return ok;
}
