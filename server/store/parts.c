#include "server/store/parts.h"

#include <stdlib.h>
#include <string.h>

struct part *part_new(struct gradient_tag tag, const struct item *item, const struct pass *pass,
                      const void *input)
{
    const struct variable *variable = pass->variable;
    size_t row = row_bytes(variable_format(variable));
    size_t rows = item->rows.has_ids ? pass->ref_count : pass->run_count;
    size_t bytes = sizeof(struct part) + pass->ref_count * sizeof(int64_t) + rows * row;
    struct part *part = malloc(bytes);
    if (!part)
        return NULL;
    int64_t *ids = (int64_t *)(part + 1);
    for (size_t i = 0; i < pass->ref_count; i++)
        ids[pass->refs[i].position] = (int64_t)pass->refs[i].id;
    *part = (struct part){.bytes = bytes,
                          .tag = tag,
                          .serial = variable->serial,
                          .has_lr = item->has_lr,
                          .lr = item->lr,
                          .ids = item->rows.has_ids ? ids : NULL,
                          .run_first = pass->run_first,
                          .has_range = item->rows.has_range,
                          .begin = item->rows.begin,
                          .end = item->rows.end,
                          .row_count = rows,
                          .values = memcpy(ids + pass->ref_count, input, rows * row)};
    memcpy(part->name, variable->definition.name, sizeof part->name);
    return part;
}

void parts_free(struct part *parts)
{
    for (struct part *next; parts; parts = next) {
        next = parts->next;
        free(parts);
    }
}

/* One variable's parts, by rank. */
struct mean {
    struct variable *variable;
    struct part *const *parts;
    size_t part_count;
    size_t row_count;
    size_t *places; /* in the mean, of each of the parts' rows in turn; NULL if it is dense */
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
    for (size_t i = 0; i < mean->part_count; i++)
        end = mempcpy(end, mean->parts[i]->ids, mean->parts[i]->row_count * sizeof *ids);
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

/* It is dense if any part is, and has the lr of the lowest rank that gave one. */
static bool describe_push(struct mean *mean, struct item *item, struct arena *arena,
                          struct error *error)
{
    const struct variable *variable = mean->variable;
    *item = (struct item){{variable->definition.name, variable_format(variable).dtype,
                           variable->definition.fingerprint}};
    bool dense = false;
    size_t total = 0;
    for (size_t i = mean->part_count; i--;) {
        const struct part *part = mean->parts[i];
        dense |= !part->ids;
        total += part->row_count;
        item->has_lr |= part->has_lr;
        item->lr = part->has_lr ? part->lr : item->lr;
    }
    mean->row_count = variable->local_rows;
    return dense || place_rows(mean, &item->rows, total, arena, error);
}

static void work_out(const struct mean *mean, size_t workers, char *sums)
{
    struct row_format format = variable_format(mean->variable);
    size_t bytes = row_bytes(format);
    const size_t *place = mean->places;
    for (size_t i = 0; i < mean->part_count; i++) {
        const struct part *part = mean->parts[i];
        if (!part->ids)
            values_add(sums + part->run_first * bytes, part->values, format.dtype,
                       part->row_count * format.width);
        for (size_t r = 0; part->ids && r < part->row_count; r++) {
            size_t row =
                place ? *place++ : row_index_local(&mean->variable->index, (uint64_t)part->ids[r]);
            values_add(sums + row * bytes, part->values + r * bytes, format.dtype, format.width);
        }
    }
    values_divide(sums, format.dtype, mean->row_count * format.width, (double)workers);
}

static size_t bytes_of(const struct mean *mean)
{
    return mean->row_count * row_bytes(variable_format(mean->variable));
}

static bool push_means(struct store *store, struct mean *means, size_t count, size_t workers,
                       struct arena *arena, struct error *error)
{
    struct item *items = arena_array(arena, count, sizeof *items);
    if (!items)
        return fail_no_memory(error);
    struct data_request request = {
        .items = items, .item_count = count, .arena = arena, .is_decided = true};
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
    return store_push(store, &request, error);
}

static int compare_parts(const void *a, const void *b)
{
    const struct part *left = *(struct part *const *)a;
    const struct part *right = *(struct part *const *)b;
    if (left->serial != right->serial)
        return left->serial < right->serial ? -1 : 1;
    return (left->rank > right->rank) - (left->rank < right->rank);
}

bool parts_push_mean(struct store *store, struct part **parts, size_t count, size_t workers,
                     struct arena *arena, struct error *error)
{
    struct mean *means = arena_array(arena, count, sizeof *means);
    if (!means)
        return fail_no_memory(error);
    qsort(parts, count, sizeof *parts, compare_parts);
    size_t mean_count = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && parts[end]->serial == parts[first]->serial)
            end++;
        struct variable *variable = catalog_acquire(store, parts[first]->name, 0, error);
        if (variable && variable->serial == parts[first]->serial)
            means[mean_count++] = (struct mean){variable, parts + first, end - first};
        else if (variable)
            variable_release(store, variable);
    }
    bool ok = push_means(store, means, mean_count, workers, arena, error);
    while (mean_count)
        variable_release(store, means[--mean_count].variable);
    return ok;
}
