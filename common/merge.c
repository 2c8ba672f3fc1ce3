#include "common/merge.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/placement.h"
#include "kernels/inline.h"

static bool find_firsts(const int64_t *ids, size_t count, uint32_t *first)
{
    unsigned bits = 2;
    while (((size_t)1 << bits) < 4 * count)
        bits++;
    size_t mask = ((size_t)1 << bits) - 1;
    uint32_t *table = malloc((mask + 1) * sizeof *table);
    if (!table)
        return false;
    memset(table, 0xff, (mask + 1) * sizeof *table);
    /* Whether an id is new cannot be predicted, so an empty place reads as the id's own position.
     */
    for (uint32_t i = 0; i < count; i++) {
        int64_t id = ids[i];
        /* Two rounds, since one alone sends some strides of ids to neighbouring places. */
        uint64_t hash = (uint64_t)id * GOLDEN_RATIO_64;
        size_t at = ((hash ^ hash >> 32) * GOLDEN_RATIO_64) >> (64 - bits);
        uint32_t found;
        while (found = table[at] < i ? table[at] : i, ids[found] != id)
            at = (at + 1) & mask;
        first[i] = table[at] = found;
    }
    free(table);
    return true;
}

bool id_groups_from_firsts(struct id_groups *out, const int64_t *ids, uint32_t *first, size_t count,
                           struct arena *arena)
{
    struct id_group *groups = arena_array(arena, count, sizeof *groups);
    size_t distinct = 0;
    for (uint32_t i = 0; groups && i < count; i++) {
        stream_ahead(&groups[distinct]);
        groups[distinct] = (struct id_group){ids[i], i, i};
        distinct += first[i] == i;
    }
    *out = (struct id_groups){groups, distinct, NULL, first, count};
    return groups;
}

bool id_groups_find(struct id_groups *out, const int64_t *ids, size_t count, struct arena *arena,
                    struct error *error)
{
    uint32_t *first = arena_array(arena, count, sizeof *first);
    return (first && find_firsts(ids, count, first) &&
            id_groups_from_firsts(out, ids, first, count, arena)) ||
           fail_no_memory(error);
}

bool id_groups_link(struct id_groups *groups, struct arena *arena, struct error *error)
{
    uint32_t *next = groups->next = arena_array(arena, groups->positions, sizeof *next);
    uint32_t *last = arena_copy(arena, groups->first, groups->positions, sizeof *last);
    if (!next || !last)
        return fail_no_memory(error);
    for (uint32_t at = 0; at < groups->positions; at++) {
        uint32_t first = groups->first[at];
        if (first == at)
            continue;
        next[last[first]] = at;
        last[first] = at;
    }
    for (struct id_group *group = groups->groups; group < groups->groups + groups->count; group++)
        group->last = last[group->first];
    return true;
}

bool id_groups_build(struct id_groups *out, const int64_t *ids, size_t count, struct arena *arena,
                     struct error *error)
{
    return id_groups_find(out, ids, count, arena, error) && id_groups_link(out, arena, error);
}

/* A sum is made in full precision, a tile at a time, and only then rounded. */
void merge_sums_narrowing(const struct id_groups *groups, size_t first, size_t count, size_t width,
                          const float *values, enum dtype narrow, uint16_t *out)
{
    enum { TILE = 256 };
    for (const struct id_group *group = groups->groups + first; count--; group++, out += width) {
        const float *row = values + group->first * width;
        stream_ahead(row);
        if (group->first == group->last)
            half_narrow(dtype_half(narrow), row, out, width);
        for (size_t done = 0; group->first != group->last && done < width; done += TILE) {
            float sums[TILE];
            size_t length = width - done < TILE ? width - done : TILE;
            memcpy(sums, row + done, length * sizeof *sums);
            for (uint32_t at = group->first; at != group->last;) {
                at = groups->next[at];
                values_add(sums, values + at * width + done, DTYPE_F32, length);
            }
            half_narrow(dtype_half(narrow), sums, out + done, length);
        }
    }
}

WIDE_CLONES void merge_rows(const struct id_groups *groups, size_t first, size_t count,
                            enum merge_kind kind, struct row_format format, const void *values,
                            void *out)
{
    size_t bytes = row_bytes(format);
    for (size_t i = 0; i < count; i++) {
        const struct id_group *group = &groups->groups[first + i];
        char *row = (char *)out + i * bytes;
        uint32_t at = kind == MERGE_LAST ? group->last : group->first;
        stream_copy(row, (const char *)values + at * bytes, bytes);
        while (at != group->last) {
            at = groups->next[at];
            values_add(row, (const char *)values + at * bytes, format.dtype, format.width);
        }
    }
}

bool merge_check(const struct id_groups *groups, size_t positions, struct row_format format,
                 const void *values, enum value_bound bound, enum dtype stored, struct arena *arena,
                 struct error *error)
{
    if (stored != DTYPE_F16 &&
        values_within(values, positions * format.width, format.dtype, BOUND_MODEST))
        return true;
    if (!values_check(values, positions * format.width, format.dtype, bound, format.dtype, error))
        return false;
    const char *sum = merge_sum_all(groups, format, values, arena);
    if (!sum)
        return fail_no_memory(error);
    for (size_t i = 0; i < groups->count; i++, sum += row_bytes(format)) {
        if (!values_check(sum, format.width, format.dtype, bound, format.dtype, error) ||
            !values_check_fit(sum, format.width, format.dtype, stored, error))
            return fail_within(error, "in the sum for the repeated id %" PRId64,
                               groups->groups[i].id);
    }
    return true;
}

void merge_spread(const struct id_groups *groups, size_t group, size_t bytes, void *values)
{
    const struct id_group *repeats = &groups->groups[group];
    const char *row = (char *)values + repeats->first * bytes;
    for (uint32_t at = repeats->first; at != repeats->last;) {
        at = groups->next[at];
        memcpy((char *)values + at * bytes, row, bytes);
    }
}

WIDE_CLONES void merge_sum_into(const struct id_groups *groups, struct row_format format,
                                const void *values, uint32_t *places, void *out)
{
    size_t bytes = row_bytes(format);
    char *sums = out;
    for (size_t i = 0; i < groups->count; i++)
        places[groups->groups[i].first] = (uint32_t)i;
    values_clear_for_sum(sums, format.dtype, groups->count * format.width);
    const uint32_t *first = groups->first;
    for (size_t at = 0, end = groups->positions; at < end; at++)
        places[at] = places[first[at]];
    const char *term = values;
    for (size_t at = 0, end = groups->positions; at < end; at++, term += bytes) {
        stream_ahead(term);
        values_add(sums + places[at] * bytes, term, format.dtype, format.width);
    }
}

void *merge_sum_all(const struct id_groups *groups, struct row_format format, const void *values,
                    struct arena *arena)
{
    void *sums = arena_array(arena, groups->count, row_bytes(format));
    uint32_t *places = arena_array(arena, groups->positions, sizeof *places);
    if (!sums || !places)
        return NULL;
    merge_sum_into(groups, format, values, places, sums);
    return sums;
}

void merge_spread_all(const struct id_groups *groups, size_t bytes, void *values)
{
    const uint32_t *first = groups->first;
    for (size_t at = 0, end = groups->positions; at < end; at++)
        row_move((char *)values + at * bytes, (char *)values + first[at] * bytes, bytes);
}
