/*
 * How a variable's rows differ from an earlier export of them. It is found beside pushes: a change
 * that races with it may be left out, and is then in the next difference.
 */
#ifndef STORE_DIFFERENCE_H
#define STORE_DIFFERENCE_H

#include "server/store/changes.h"
#include "server/store/rows.h"

/* A moment in a variable's life, from just before an export. */
struct row_mark {
    uint64_t serial, rewrites;
    struct follow_cursor cursor; /* all zeros if its changes were not being noted */
    uint64_t now;                /* a struct timestamp, which idle times count back from */
};

/* With `starts_noting`, its changes are noted from now on, if there is memory for that. */
struct row_mark rows_mark(struct store *store, struct variable *variable, bool starts_noting);

struct number_list {
    int64_t *all;
    size_t count, capacity;
};

struct row_difference {
    struct store *store;
    struct variable *variable;
    struct row_mark from, to;

    struct number_list rows; /* that have changed: their ids, or if it is keyed their stored rows */

    /* Of a keyed variable. */
    struct number_list stale_keys;           /* whose earlier rows are deleted or changed */
    struct number_list used_keys, used_idle; /* that are unchanged, but have been used since */
    uint64_t elapsed;                        /* a struct timestamp */

    uint64_t *same; /* a bit for each of the first `compared_rows` stored rows */
    uint64_t compared_rows;
};

/* Each of these fails if the difference cannot be known, or is not worth having. Free it anyway. */
bool difference_begin(struct row_difference *difference, struct store *store,
                      struct variable *variable, struct row_mark from, struct row_mark to);

/* If nothing was noted since the earlier export, it must be shown each chunk of that, in order. */
static inline bool difference_needs_export(const struct row_difference *difference)
{
    return difference->same;
}
bool difference_compare(struct row_difference *difference, const struct row_chunk *earlier);

bool difference_finish(struct row_difference *difference);
void difference_free(struct row_difference *difference);

#endif
