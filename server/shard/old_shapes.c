#include "server/shard/old_shapes.h"

/* A pass takes zeros only for rows that lie between ids, so a dense run has to name its own. */
static bool name_rows(struct selection *rows, const struct row_index *index, struct arena *arena,
                      struct error *error)
{
    uint64_t first = row_index_ordinal(index, rows->begin);
    size_t count = row_index_ordinal(index, rows->end) - first;
    if (count > LIMIT_PAYLOAD_BYTES / sizeof(uint16_t))
        return fail(error, ERROR_INVALID, "no payload can have that many rows");
    int64_t *ids = arena_array(arena, count, sizeof *ids);
    for (size_t i = 0; ids && i < count; i++)
        ids[i] = (int64_t)row_index_id(index, row_index_span(index, first + i, 1).first);
    rows->has_ids = rows->distinct = true;
    rows->ids = ids;
    rows->id_count = count;
    return ids || fail_no_memory(error);
}

bool item_suit_growth(const struct item **item, enum data_kind kind,
                      const struct variable *variable, struct arena *arena, struct error *error)
{
    const struct definition *definition = &variable->definition;
    struct push_rules push_rules = definition->push_rules;
    uint64_t known;
    if (!variable_rows_under(variable, (*item)->rows.fingerprint, &known, error))
        return false;
    if (known == definition->rows)
        return true;
    struct item *suited = arena_copy(arena, *item, 1, sizeof *suited);
    if (!suited)
        return fail_no_memory(error);
    *item = suited;
    struct selection *rows = &suited->rows;
    bool pushes = kind != DATA_PULL && kind != DATA_WRITE;
    if (!rows->has_ids && pushes &&
        push_rules.whole_tensor) /* which has all its rows on one shard */
        return variable_check_fingerprint(variable, rows->fingerprint, error);
    if (!rows->has_ids && !rows->has_range) {
        rows->has_range = true;
        rows->begin = 0;
        rows->end = known;
    }
    /* A sync step's mean covers all rows by itself. */
    if (!pushes || kind == DATA_STAGE || !push_rules.whole_table || !rows->has_range ||
        rows->end != known || suited->goes_on || rows->begin > known)
        return true;
    if (!rows->has_ids && !name_rows(rows, &variable->index, arena, error))
        return false;
    rows->end = definition->rows;
    return true;
}
