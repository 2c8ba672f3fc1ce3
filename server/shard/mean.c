#include "server/shard/mean.h"

#include <stdlib.h>
#include <string.h>

#include "server/shard/data.h"
#include "server/shard/plan.h"
#include "server/store/catalog.h"

enum {
    PIECE_BYTES = 4 << 20, /* enough to share among threads, and still in the cache */

    /* The id and its place, and then either the tables that find repeats, or the plan's two row
     * references and a key's row. */
    ID_WORK_BYTES = 64
};

/* A sparse item's row, in a dense mean. */
struct scattered_row {
    uint64_t ordinal;
    const char *values;
};

/* One variable's staged items, by rank. */
struct mean {
    struct variable *variable;
    struct staged_item *const *staged;
    size_t staged_count;
    size_t workers;
    size_t row_count;
    bool is_modest;
    bool in_pieces;
    uint32_t *places;                /* in a sparse mean, of each of their rows in turn */
    struct scattered_row *scattered; /* in a dense one: each sparse item's in turn, sorted */
};

size_t mean_row_work_bytes(const struct store *store, struct variable *variable, bool has_ids)
{
    size_t row = row_bytes(variable_format(variable));
    if (!has_ids)
        return push_can_be_split(variable, has_ids) ? 0 : row;
    return ID_WORK_BYTES + row + (definition_admits(&variable->definition) ? row : 0) +
           (variable->keyed ? keys_miss_work_bytes(store, variable) : 0);
}

static bool place_rows(struct mean *mean, struct selection *rows, size_t total, struct arena *arena,
                       struct error *error)
{
    if (total > LIMIT_ITEM_IDS)
        return fail(error, ERROR_INVALID, "a step has at most %d ids for a variable",
                    LIMIT_ITEM_IDS);
    int64_t *ids = arena_array(arena, total, sizeof *ids);
    uint32_t *places = mean->places = arena_array(arena, total, sizeof *places);
    if (!ids || !places)
        return fail_no_memory(error);
    int64_t *end = ids;
    for (size_t i = 0; i < mean->staged_count; i++)
        end = mempcpy(end, mean->staged[i]->ids, mean->staged[i]->row_count * sizeof *ids);
    struct arena tables = {0};
    struct id_groups distinct;
    bool ok = id_groups_find(&distinct, ids, total, &tables, error);
    for (uint32_t place = 0; ok && place < distinct.count; place++) {
        ids[place] = distinct.groups[place].id;
        places[distinct.groups[place].first] = place;
    }
    for (size_t at = 0; ok && at < total; at++)
        places[at] = places[distinct.first[at]];
    arena_free(&tables);
    rows->has_ids = rows->distinct = true;
    rows->ids = ids;
    rows->id_count = mean->row_count = ok ? distinct.count : 0;
    return ok;
}

static int compare_scattered(const void *a, const void *b)
{
    const struct scattered_row *left = a, *right = b;
    if (left->ordinal != right->ordinal)
        return left->ordinal < right->ordinal ? -1 : 1;
    return (left->values > right->values) - (left->values < right->values);
}

static bool scatter_rows(struct mean *mean, size_t total, struct arena *arena, struct error *error)
{
    size_t bytes = row_bytes(variable_format(mean->variable));
    struct scattered_row *rows = mean->scattered = arena_array(arena, total, sizeof *rows);
    if (!rows)
        return fail_no_memory(error);
    for (size_t i = 0; i < mean->staged_count; i++) {
        const struct staged_item *one = mean->staged[i];
        if (!one->ids)
            continue;
        for (size_t r = 0; r < one->row_count; r++)
            rows[r] = (struct scattered_row){
                row_index_ordinal(&mean->variable->index, (uint64_t)one->ids[r]),
                one->values + r * bytes};
        qsort(rows, one->row_count, sizeof *rows, compare_scattered);
        rows += one->row_count;
    }
    return true;
}

/* A dense mean of gradients from before a growth leaves the new rows alone, as a push would. */
static void leave_out_new_rows(struct mean *mean, struct selection *rows)
{
    const struct definition *definition = &mean->variable->definition;
    uint64_t end = definition->rows - definition->added_rows;
    for (size_t i = 0; i < mean->staged_count; i++)
        end = mean->staged[i]->end > end ? mean->staged[i]->end : end;
    if (end >= definition->rows || definition->push_rules.whole_table ||
        definition->push_rules.whole_tensor)
        return;
    rows->has_range = true;
    rows->end = end;
    mean->row_count = row_index_ordinal(&mean->variable->index, end);
}

/* It is dense if any of them is, and has the lr of the lowest rank that gave one. */
static bool describe_push(struct mean *mean, struct item *item, struct arena *arena,
                          struct error *error)
{
    const struct variable *variable = mean->variable;
    *item = (struct item){{variable->definition.name, variable_format(variable).dtype,
                           variable->definition.fingerprint}};
    bool dense = false;
    size_t ids = 0;
    mean->is_modest = true;
    for (size_t i = mean->staged_count; i--;) {
        const struct staged_item *one = mean->staged[i];
        dense |= !one->ids;
        ids += one->ids ? one->row_count : 0;
        mean->is_modest &= one->is_modest;
        item->has_lr |= one->has_lr;
        item->lr = one->has_lr ? one->lr : item->lr;
    }
    mean->row_count = variable->index.row_count;
    if (dense)
        leave_out_new_rows(mean, &item->rows);
    mean->in_pieces = push_can_be_split(variable, !dense);
    return dense ? scatter_rows(mean, ids, arena, error)
                 : place_rows(mean, &item->rows, ids, arena, error);
}

static size_t first_scattered_from(const struct scattered_row *rows, size_t count, uint64_t ordinal)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (rows[middle].ordinal < ordinal)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void sum_dense(const struct mean *mean, uint64_t first, uint64_t end, char *sums)
{
    struct row_format format = variable_format(mean->variable);
    size_t bytes = row_bytes(format);
    const struct scattered_row *rows = mean->scattered;
    for (size_t i = 0; i < mean->staged_count; i++) {
        const struct staged_item *one = mean->staged[i];
        if (one->ids) {
            for (size_t r = first_scattered_from(rows, one->row_count, first);
                 r < one->row_count && rows[r].ordinal < end; r++)
                values_add(sums + (rows[r].ordinal - first) * bytes, rows[r].values, format.dtype,
                           format.width);
            rows += one->row_count;
            continue;
        }
        uint64_t from = one->run_first > first ? one->run_first : first;
        uint64_t to = one->run_first + one->row_count < end ? one->run_first + one->row_count : end;
        if (from < to)
            values_add(sums + (from - first) * bytes, one->values + (from - one->run_first) * bytes,
                       format.dtype, (to - from) * format.width);
    }
}

static void sum_sparse(const struct mean *mean, char *sums)
{
    struct row_format format = variable_format(mean->variable);
    size_t bytes = row_bytes(format);
    const uint32_t *place = mean->places;
    for (size_t i = 0; i < mean->staged_count; i++) {
        const struct staged_item *one = mean->staged[i];
        for (size_t r = 0; r < one->row_count; r++)
            values_add(sums + *place++ * bytes, one->values + r * bytes, format.dtype,
                       format.width);
    }
}

/* Some rows of one of the means, or all of a sparse one. */
static void work_out(const void *means, size_t index, uint64_t first, uint64_t count, char *sums)
{
    const struct mean *mean = (const struct mean *)means + index;
    struct row_format format = variable_format(mean->variable);
    memset(sums, 0, count * row_bytes(format));
    if (mean->places)
        sum_sparse(mean, sums);
    else
        sum_dense(mean, first, first + count, sums);
    values_divide(sums, format.dtype, count * format.width, (double)mean->workers);
}

/* The plan never sees the pieces, and none may be refused once the first has been applied. */
static bool check_pieces(const struct mean *mean, const struct pieces *pieces, struct error *error)
{
    struct row_format format = variable_format(mean->variable);
    for (uint64_t first = 0, count; !mean->is_modest && first < mean->row_count; first += count) {
        count = pieces->bytes / row_bytes(format);
        count = count < mean->row_count - first ? count : mean->row_count - first;
        work_out(mean, 0, first, count, pieces->space);
        if (!values_check(pieces->space, count * format.width, format.dtype, BOUND_GRADIENT,
                          format.dtype, error)) {
            mean->variable->stats.refused_gradients++;
            return fail_within(error, "variable '%s'", mean->variable->definition.name);
        }
    }
    return true;
}

static size_t bytes_of(const struct mean *mean)
{
    return mean->row_count * row_bytes(variable_format(mean->variable));
}

/* No more than the means take, and at least the widest row. */
static size_t piece_bytes(const struct mean *means, size_t count)
{
    size_t all = 0, most = PIECE_BYTES;
    for (const struct mean *mean = means; mean < means + count; mean++) {
        size_t row = mean->in_pieces ? row_bytes(variable_format(mean->variable)) : 0;
        all += mean->row_count * row;
        most = row > most ? row : most;
    }
    return all < most ? all : most;
}

static bool push_means(struct shard *shard, struct mean *means, size_t count,
                       const struct applied_step *applied, struct arena *arena, struct error *error)
{
    struct item *items = arena_array(arena, count, sizeof *items);
    if (!items)
        return fail_no_memory(error);
    struct data_request request = {.items = items, .item_count = count, .arena = arena};
    for (size_t i = 0; i < count; i++) {
        if (!describe_push(&means[i], &items[i], arena, error))
            return false;
        request.input_bytes += means[i].in_pieces ? 0 : bytes_of(&means[i]);
    }
    struct pieces pieces = {work_out, means, piece_bytes(means, count)};
    pieces.space = arena_array(arena, pieces.bytes, 1);
    char *sums = arena_array(arena, request.input_bytes, 1);
    if (!sums || !pieces.space)
        return fail_no_memory(error);
    request.input = sums;
    for (size_t i = 0; i < count; i++) {
        if (!means[i].in_pieces) {
            work_out(means, i, 0, means[i].row_count, sums);
            sums += bytes_of(&means[i]);
        } else if (!check_pieces(&means[i], &pieces, error)) {
            return false;
        }
    }
    return shard_push_step(shard, &request, &pieces, applied, error);
}

static int compare_staged(const void *a, const void *b)
{
    const struct staged_item *left = *(struct staged_item *const *)a;
    const struct staged_item *right = *(struct staged_item *const *)b;
    if (left->serial != right->serial)
        return left->serial < right->serial ? -1 : 1;
    return (left->rank > right->rank) - (left->rank < right->rank);
}

bool push_mean(struct shard *shard, struct staged_item **staged, size_t count, size_t workers,
               const struct applied_step *applied, struct arena *arena, struct error *error)
{
    struct store *store = &shard->store;
    struct mean *means = arena_array(arena, count, sizeof *means);
    if (!means)
        return fail_no_memory(error);
    uint64_t work_bytes = 0;
    for (size_t i = 0; i < count; i++)
        work_bytes += staged[i]->work_bytes;
    memory_make_room(&store->memory, work_bytes);
    qsort(staged, count, sizeof *staged, compare_staged);
    size_t mean_count = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && staged[end]->serial == staged[first]->serial)
            end++;
        struct variable *variable =
            catalog_acquire_serial(store, staged[first]->name, staged[first]->serial);
        if (variable)
            means[mean_count++] = (struct mean){variable, staged + first, end - first, workers};
    }
    bool ok = push_means(shard, means, mean_count, applied, arena, error);
    while (mean_count)
        variable_release(store, means[--mean_count].variable);
    return ok;
}
