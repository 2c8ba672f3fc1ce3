#include "proto/merge.h"

#include <inttypes.h>
#include <string.h>

#include "proto/placement.h"

bool id_groups_build(struct id_groups *out, const int64_t *ids, size_t count, struct arena *arena,
                     struct error *error)
{
    unsigned bits = 2;
    while (((size_t)1 << bits) < 4 * count)
        bits++;
    size_t mask = ((size_t)1 << bits) - 1;
    struct arena scratch = {0};
    uint32_t *table = arena_zeros(&scratch, mask + 1, sizeof *table); /* a group's index + 1 */
    struct id_group *groups = arena_array(arena, count, sizeof *groups);
    uint32_t *next = arena_array(arena, count, sizeof *next);
    uint32_t *first = arena_array(arena, count, sizeof *first);
    if (!table || !groups || !next || !first) {
        arena_free(&scratch);
        return fail_no_memory(error);
    }

    /*
     * Whether an id is new cannot be predicted, so nothing branches on that: each id is written as
     * the next group, which an empty place in the table then stands for.
     */
    uint32_t distinct = 0;
    for (uint32_t i = 0; i < count; i++) {
        int64_t id = ids[i];
        groups[distinct] = (struct id_group){id, i, i};
        /* Two rounds, since one alone sends some strides of ids to neighbouring places. */
        uint64_t hash = (uint64_t)id * GOLDEN_RATIO_64;
        size_t at = ((hash ^ hash >> 32) * GOLDEN_RATIO_64) >> (64 - bits);
        uint32_t index;
        while (index = table[at] - 1, index = index < distinct ? index : distinct,
               groups[index].id != id)
            at = (at + 1) & mask;
        table[at] = index + 1;
        distinct += index == distinct;
        struct id_group *group = &groups[index];
        next[group->last] = i;
        group->last = i;
        first[i] = group->first;
    }
    arena_free(&scratch);
    *out = (struct id_groups){groups, distinct, next, first, count};
    return true;
}

void merge_rows(const struct id_groups *groups, size_t first, size_t count, enum merge_kind kind,
                struct row_format format, const void *values, void *out)
{
    size_t bytes = row_bytes(format);
    for (size_t i = 0; i < count; i++) {
        const struct id_group *group = &groups->groups[first + i];
        char *row = (char *)out + i * bytes;
        uint32_t at = kind == MERGE_LAST ? group->last : group->first;
        row_move(row, (const char *)values + at * bytes, bytes);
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
    if (!values_check(values, positions * format.width, format.dtype, bound, error))
        return false;
    void *sum = arena_array(arena, 1, row_bytes(format));
    if (!sum)
        return fail_no_memory(error);
    for (size_t i = 0; i < groups->count; i++) {
        merge_rows(groups, i, 1, MERGE_SUM, format, values, sum);
        if (!values_check(sum, format.width, format.dtype, bound, error) ||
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

void *merge_sum_all(const struct id_groups *groups, struct row_format format, const void *values,
                    struct arena *arena)
{
    size_t bytes = row_bytes(format);
    char *sums = arena_array(arena, groups->count, bytes);
    uint32_t *places =
        arena_array(arena, groups->positions, sizeof *places); /* by first position */
    if (!sums || !places)
        return NULL;
    for (size_t i = 0; i < groups->count; i++)
        places[groups->groups[i].first] = (uint32_t)i;
    values_clear_for_sum(sums, format.dtype, groups->count * format.width);
    const uint32_t *first = groups->first;
    for (size_t at = 0, end = groups->positions; at < end; at++)
        values_add(sums + places[first[at]] * bytes, (const char *)values + at * bytes,
                   format.dtype, format.width);
    return sums;
}

void merge_spread_all(const struct id_groups *groups, size_t bytes, void *values)
{
    const uint32_t *first = groups->first;
    for (size_t at = 0, end = groups->positions; at < end; at++)
        row_move((char *)values + at * bytes, (char *)values + first[at] * bytes, bytes);
}
