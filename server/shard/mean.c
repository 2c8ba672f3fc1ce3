#include "server/shard/mean.h"

#include <stdlib.h>
#include <string.h>

#include "server/shard/data.h"
#include "server/store/catalog.h"
#include "server/store/variable.h"

/* One variable's staged items, by rank. */
struct mean {
    struct variable *variable;
    struct staged_item *const *staged;
    size_t staged_count;
    size_t row_count;
    size_t *places; /* in the mean, of each of their rows in turn; NULL if it is dense */
};

static bool place_rows(struct mean *mean, struct selection *rows, size_t total, struct arena *arena,
                       struct error *error)
{
    if (total > LIMIT_ITEM_IDS)
        return fail(error, ERROR_INVALID, "a step has at most %d ids for a variable",
                    LIMIT_ITEM_IDS);
    int64_t *ids = arena_array(arena, total, sizeof *ids);
    mean->places = arena_array(arena, total, sizeof *mean->places);
    if (!ids || !mean->places)
        return fail_no_memory(error);
    int64_t *end = ids;
    for (size_t i = 0; i < mean->staged_count; i++)
        end = mempcpy(end, mean->staged[i]->ids, mean->staged[i]->row_count * sizeof *ids);
    struct id_groups distinct;
    if (!id_groups_build(&distinct, ids, total, arena, error))
        return false;
    for (size_t place = 0; place < distinct.count; place++) {
        const struct id_group *group = &distinct.groups[place];
        ids[place] = group->id;
        for (uint32_t at = group->first; mean->places[at] = place, at != group->last;)
            at = distinct.next[at];
    }
    rows->has_ids = rows->distinct = true;
    rows->ids = ids;
    rows->id_count = mean->row_count = distinct.count;
    return true;
}

/* It is dense if any of them is, and has the lr of the lowest rank that gave one. */
static bool describe_push(struct mean *mean, struct item *item, struct arena *arena,
                          struct error *error)
{
    const struct variable *variable = mean->variable;
    *item = (struct item){{variable->definition.name, variable_format(variable).dtype,
                           variable->definition.fingerprint}};
    bool dense = false;
    size_t total = 0;
    for (size_t i = mean->staged_count; i--;) {
        const struct staged_item *one = mean->staged[i];
        dense |= !one->ids;
        total += one->row_count;
        item->has_lr |= one->has_lr;
        item->lr = one->has_lr ? one->lr : item->lr;
    }
    mean->row_count = variable->index.row_count;
    return dense || place_rows(mean, &item->rows, total, arena, error);
}

static void work_out(const struct mean *mean, size_t workers, char *sums)
{
    struct row_format format = variable_format(mean->variable);
    size_t bytes = row_bytes(format);
    const size_t *place = mean->places;
    for (size_t i = 0; i < mean->staged_count; i++) {
        const struct staged_item *one = mean->staged[i];
        if (!one->ids)
            values_add(sums + one->run_first * bytes, one->values, format.dtype,
                       one->row_count * format.width);
        for (size_t r = 0; one->ids && r < one->row_count; r++) {
            size_t row =
                place ? *place++ : row_index_ordinal(&mean->variable->index, (uint64_t)one->ids[r]);
            values_add(sums + row * bytes, one->values + r * bytes, format.dtype, format.width);
        }
    }
    values_divide(sums, format.dtype, mean->row_count * format.width, (double)workers);
}

static size_t bytes_of(const struct mean *mean)
{
    return mean->row_count * row_bytes(variable_format(mean->variable));
}

static bool push_means(struct shard *shard, struct mean *means, size_t count, size_t workers,
                       const struct applied_step *applied, struct arena *arena, struct error *error)
{
    struct item *items = arena_array(arena, count, sizeof *items);
    if (!items)
        return fail_no_memory(error);
    struct data_request request = {.items = items, .item_count = count, .arena = arena};
    for (size_t i = 0; i < count; i++) {
        if (!describe_push(&means[i], &items[i], arena, error))
            return false;
        request.input_bytes += bytes_of(&means[i]);
    }
    char *sums = arena_zeros(arena, request.input_bytes, 1);
    if (!sums)
        return fail_no_memory(error);
    request.input = sums;
    for (size_t i = 0; i < count; sums += bytes_of(&means[i++]))
        work_out(&means[i], workers, sums);
    return shard_push_step(shard, &request, applied, error);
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
    qsort(staged, count, sizeof *staged, compare_staged);
    size_t mean_count = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && staged[end]->serial == staged[first]->serial)
            end++;
        struct variable *variable = catalog_acquire(store, staged[first]->name, error);
        if (variable && variable->serial == staged[first]->serial)
            means[mean_count++] = (struct mean){variable, staged + first, end - first};
        else if (variable)
            variable_release(store, variable);
    }
    bool ok = push_means(shard, means, mean_count, workers, applied, arena, error);
    while (mean_count)
        variable_release(store, means[--mean_count].variable);
    return ok;
}
