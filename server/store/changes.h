/*
 * Which rows of a variable have changed, and which keys were deleted, for its followers and for
 * incremental saves. It does nothing until the first one asks, and its size does not depend on
 * them.
 *
 * A row is stamped with the open version after it has changed. A follower's round closes that
 * version, and then reads the rows with later stamps than the one that its last round closed.
 */
#ifndef STORE_CHANGES_H
#define STORE_CHANGES_H

#include <pthread.h>
#include <stdatomic.h>

#include "server/store/memory.h"

struct follow_cursor {
    uint64_t history;
    uint32_t since, until;
    uint64_t position;
    uint64_t deletions;
    uint64_t moves; /* the variable's, as the round found it */
};

struct changes {
    pthread_rwlock_t lock; /* stamping shares it, so no stamp lands in a version that has closed */
    uint64_t history;      /* 0 until it is followed */
    uint32_t version;
    uint64_t rows;
    _Atomic uint32_t *stamps;
    _Atomic uint32_t *block_stamps; /* the latest of each block of rows */
    int64_t *deleted;               /* a ring of LIMIT_DELETED_KEYS, if it is keyed */
    uint64_t deletions;
    struct memory_budget *budget; /* which counts `bytes` for all that */
    uint64_t bytes;

    _Atomic uint64_t rewrites; /* how often rows may have changed without stamps */
};

void changes_init(struct changes *changes);

/* Frees it all. Every cursor then starts over. No other thread may be using it. */
void changes_forget(struct changes *changes);

/* For a keyed variable whose arrays have grown. False if memory has run out. */
bool changes_grow(struct changes *changes, uint64_t rows);

/* The reverse. If memory has run out, it keeps what it has. */
void changes_shrink(struct changes *changes, uint64_t rows);

void changes_note_refs(struct changes *changes, const struct row_ref *refs, size_t count);
void changes_note_run(struct changes *changes, uint64_t first, uint64_t count);

/* The caller keeps followers out meanwhile. */
void changes_note_deleted(struct changes *changes, int64_t key);

/* Brings a cursor into a round, and to a snapshot if it is of no use. */
bool changes_open_round(struct changes *changes, struct memory_budget *budget, uint64_t rows,
                        bool keyed, struct follow_cursor *cursor, bool *starts_over,
                        struct error *error);

bool changes_are_noted(struct changes *changes);

/* Whether all that has happened since the cursor is still known. */
bool changes_reach_back_to(struct changes *changes, const struct follow_cursor *cursor);

/* Whether a row has changed since the cursor. The caller keeps the arrays from growing. */
static inline bool changes_has_row(const struct changes *changes,
                                   const struct follow_cursor *cursor, uint64_t row)
{
    return atomic_load_explicit(&changes->stamps[row], memory_order_relaxed) > cursor->since;
}

/* The keys that were deleted since the cursor, which moves past them. NULL without memory. */
int64_t *changes_take_deleted(const struct changes *changes, struct follow_cursor *cursor,
                              struct arena *arena, size_t *count);

/* Up to `most` rows before `end` that the cursor lacks. It moves past them. */
size_t changes_take_rows(struct changes *changes, struct follow_cursor *cursor, uint64_t end,
                         struct row_ref *refs, size_t most);

#endif
