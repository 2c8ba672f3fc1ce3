/*
 * Repeated ids. libparamd merges them before it sends; a shard does so for other clients. Sums run
 * in the order of the request, so both give the same bits.
 */
#ifndef COMMON_MERGE_H
#define COMMON_MERGE_H

#include "common/arena.h"
#include "common/values.h"

/* One distinct id, and the first position at which it occurs. */
struct id_group {
    int64_t id;
    uint32_t first;
    uint32_t last;
};

struct id_groups {
    struct id_group *groups; /* in order of first occurrence; the caller may reorder them */
    size_t count;
    uint32_t *next;  /* by position: where the same id occurs next, unless this is its last */
    uint32_t *first; /* by position: where the same id occurs first */
    size_t positions;
};

/* For at most LIMIT_ITEM_IDS ids. */
bool id_groups_build(struct id_groups *out, const int64_t *ids, size_t count, struct arena *arena,
                     struct error *error);

/* Its two halves. Before the second there is no `next` or `last`, which only merge_rows and
 * merge_spread need. */
bool id_groups_find(struct id_groups *out, const int64_t *ids, size_t count, struct arena *arena,
                    struct error *error);
bool id_groups_link(struct id_groups *groups, struct arena *arena, struct error *error);

/* id_groups_find, given the `first` that it found for the same ids. False if memory has run out. */
bool id_groups_from_firsts(struct id_groups *out, const int64_t *ids, uint32_t *first, size_t count,
                           struct arena *arena);

enum merge_kind { MERGE_SUM, MERGE_LAST };

/* A tensor with one row for each position. */
struct row_format {
    enum dtype dtype;
    size_t width;
};

static inline size_t row_bytes(struct row_format format)
{
    return format.width * dtype_size(format.dtype);
}

/* Writes one row to `out` for each of the groups [first, first + count). */
void merge_rows(const struct id_groups *groups, size_t first, size_t count, enum merge_kind kind,
                struct row_format format, const void *values, void *out);

/* The same with MERGE_SUM, from float32 to 16 bits. */
void merge_sums_narrowing(const struct id_groups *groups, size_t first, size_t count, size_t width,
                          const float *values, enum dtype narrow, uint16_t *out);

/*
 * Checks `values`, which are of the variable's arithmetic, and what MERGE_SUM will make of them,
 * which must also fit in `stored`.
 */
bool merge_check(const struct id_groups *groups, size_t positions, struct row_format format,
                 const void *values, enum value_bound bound, enum dtype stored, struct arena *arena,
                 struct error *error);

/* Copies the row at a group's first position to its other positions. */
void merge_spread(const struct id_groups *groups, size_t group, size_t bytes, void *values);

/*
 * Following a group's positions costs a mispredicted branch for each that repeats. With many of
 * those, it is faster to go through all positions in order, as the rest here do.
 */
static inline bool repeats_are_many(const struct id_groups *groups)
{
    return groups->positions - groups->count > groups->positions / 8;
}

/* merge_rows with MERGE_SUM for all the groups. `places` is space for a number at each position. */
void merge_sum_into(const struct id_groups *groups, struct row_format format, const void *values,
                    uint32_t *places, void *out);

/* The same, into the arena. NULL if memory has run out. */
void *merge_sum_all(const struct id_groups *groups, struct row_format format, const void *values,
                    struct arena *arena);

/* merge_spread for all the groups. */
void merge_spread_all(const struct id_groups *groups, size_t bytes, void *values);

#endif
