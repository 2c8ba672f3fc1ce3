#include "server/store/changes.h"

#include <stdlib.h>
#include <string.h>

#include "common/limits.h"
#include "common/locks.h"
#include "common/pages.h"
#include "common/random_id.h"

enum {
    BLOCK_ROWS = 256,
    LOOK_ROWS = 1 << 20, /* for one reply, since the lock is held meanwhile */
    PREFETCH_AHEAD = 16
};

void changes_init(struct changes *changes)
{
    *changes = (struct changes){0};
    fair_rwlock_init(&changes->lock);
}

static size_t stamp_bytes(uint64_t count)
{
    return pages_round(count * sizeof(uint32_t));
}

static uint64_t blocks_for(uint64_t rows)
{
    return (rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
}

void changes_forget(struct changes *changes)
{
    pages_free(changes->stamps, stamp_bytes(changes->rows));
    free(changes->block_stamps);
    free(changes->deleted);
    if (changes->budget)
        changes->budget->used_bytes -= changes->bytes;
    uint64_t rewrites = changes->rewrites;
    changes_init(changes);
    changes->rewrites = rewrites + 1;
}

static void count_bytes(struct changes *changes, uint64_t bytes)
{
    changes->budget->used_bytes += bytes;
    changes->bytes += bytes;
}

/* Fresh pages are zeros already, and clearing them would hold up the pushes. */
static bool grow(struct changes *changes, uint64_t rows)
{
    if (rows <= changes->rows)
        return true;
    uint64_t had = blocks_for(changes->rows);
    uint32_t *blocks = reallocarray(changes->block_stamps, blocks_for(rows), sizeof *blocks);
    if (!blocks)
        return false;
    memset(blocks + had, 0, (blocks_for(rows) - had) * sizeof *blocks);
    changes->block_stamps = (_Atomic uint32_t *)blocks;
    uint32_t *stamps = pages_grow(changes->stamps, stamp_bytes(changes->rows), stamp_bytes(rows));
    if (!stamps)
        return false;
    if (stamp_bytes(rows) < HUGE_PAGE_BYTES)
        memset(stamps + changes->rows, 0, (rows - changes->rows) * sizeof *stamps);
    changes->stamps = (_Atomic uint32_t *)stamps;
    count_bytes(changes, stamp_bytes(rows) - stamp_bytes(changes->rows));
    changes->rows = rows;
    return true;
}

bool changes_grow(struct changes *changes, uint64_t rows)
{
    pthread_rwlock_wrlock(&changes->lock);
    bool ok = !changes->history || grow(changes, rows);
    pthread_rwlock_unlock(&changes->lock);
    return ok;
}

void changes_shrink(struct changes *changes, uint64_t rows)
{
    pthread_rwlock_wrlock(&changes->lock);
    size_t had = stamp_bytes(changes->rows);
    void *stamps =
        rows && rows < changes->rows ? pages_shrink(changes->stamps, had, stamp_bytes(rows)) : NULL;
    if (stamps) {
        changes->stamps = stamps;
        changes->rows = rows;
        changes->budget->used_bytes -= had - stamp_bytes(rows);
        changes->bytes -= had - stamp_bytes(rows);
    }
    pthread_rwlock_unlock(&changes->lock);
}

static uint32_t stamp_at(const _Atomic uint32_t *stamp)
{
    return atomic_load_explicit(stamp, memory_order_relaxed);
}

static void stamp_row(struct changes *changes, uint64_t row)
{
    atomic_store_explicit(&changes->stamps[row], changes->version, memory_order_relaxed);
    _Atomic uint32_t *block = &changes->block_stamps[row / BLOCK_ROWS];
    if (stamp_at(block) != changes->version) /* so that threads can share its cache line */
        atomic_store_explicit(block, changes->version, memory_order_relaxed);
}

void changes_note_refs(struct changes *changes, const struct row_ref *refs, size_t count)
{
    pthread_rwlock_rdlock(&changes->lock);
    for (size_t i = 0; changes->history && i < count; i++) {
        if (i + PREFETCH_AHEAD < count)
            __builtin_prefetch(&changes->stamps[refs[i + PREFETCH_AHEAD].row]);
        stamp_row(changes, refs[i].row);
    }
    pthread_rwlock_unlock(&changes->lock);
}

void changes_note_run(struct changes *changes, uint64_t first, uint64_t count)
{
    pthread_rwlock_rdlock(&changes->lock);
    for (uint64_t row = first; changes->history && row < first + count; row++)
        stamp_row(changes, row);
    pthread_rwlock_unlock(&changes->lock);
}

void changes_note_deleted(struct changes *changes, int64_t key)
{
    if (changes->deleted)
        changes->deleted[changes->deletions++ % LIMIT_DELETED_KEYS] = key;
}

/* Also when the versions have run out. Stamps from before then only send a row needlessly. */
static bool begin_history(struct changes *changes, uint64_t rows, bool keyed, struct error *error)
{
    size_t ring_bytes = keyed && !changes->deleted ? LIMIT_DELETED_KEYS * sizeof(int64_t) : 0;
    if (!changes->history &&
        !memory_check_fits(changes->budget, ring_bytes + stamp_bytes(rows), error))
        return fail_within(error, "it cannot be followed");
    if (ring_bytes && !(changes->deleted = malloc(ring_bytes)))
        return fail_no_memory(error);
    count_bytes(changes, ring_bytes);
    if (!grow(changes, rows))
        return fail_no_memory(error);
    for (uint64_t block = 0; block < blocks_for(changes->rows); block++)
        changes->block_stamps[block] = 0;
    changes->history = random_id();
    changes->version = 1;
    return true;
}

static bool is_of_use(const struct changes *changes, const struct follow_cursor *cursor)
{
    return cursor->history == changes->history && cursor->since < changes->version &&
           cursor->until < changes->version &&
           changes->deletions - cursor->deletions <= LIMIT_DELETED_KEYS &&
           cursor->deletions <= changes->deletions;
}

bool changes_are_noted(struct changes *changes)
{
    pthread_rwlock_rdlock(&changes->lock);
    bool noted = changes->history;
    pthread_rwlock_unlock(&changes->lock);
    return noted;
}

bool changes_reach_back_to(struct changes *changes, const struct follow_cursor *cursor)
{
    pthread_rwlock_rdlock(&changes->lock);
    bool reach = is_of_use(changes, cursor);
    pthread_rwlock_unlock(&changes->lock);
    return reach;
}

bool changes_open_round(struct changes *changes, struct memory_budget *budget, uint64_t rows,
                        bool keyed, struct follow_cursor *cursor, bool *starts_over,
                        struct error *error)
{
    pthread_rwlock_wrlock(&changes->lock);
    changes->budget = budget;
    bool ok = (changes->history && changes->version < UINT32_MAX) ||
              begin_history(changes, rows, keyed, error);
    *starts_over = ok && !is_of_use(changes, cursor);
    if (*starts_over)
        *cursor = (struct follow_cursor){changes->history, .deletions = changes->deletions};
    if (ok && !cursor->until) {
        cursor->until = changes->version++;
        cursor->position = 0;
    }
    pthread_rwlock_unlock(&changes->lock);
    return ok;
}

int64_t *changes_take_deleted(const struct changes *changes, struct follow_cursor *cursor,
                              struct arena *arena, size_t *count)
{
    *count = changes->deletions - cursor->deletions;
    int64_t *keys = arena_array(arena, *count, sizeof *keys);
    for (size_t i = 0; keys && i < *count; i++)
        keys[i] = changes->deleted[cursor->deletions++ % LIMIT_DELETED_KEYS];
    return keys;
}

/* A row of the open version is taken too, or one that is always changing might never be. */
size_t changes_take_rows(struct changes *changes, struct follow_cursor *cursor, uint64_t end,
                         struct row_ref *refs, size_t most)
{
    size_t count = 0;
    uint64_t row = cursor->position;
    pthread_rwlock_rdlock(&changes->lock);
    for (size_t looked = 0; row < end && count < most && looked < LOOK_ROWS; looked++) {
        uint64_t block_end = (row / BLOCK_ROWS + 1) * BLOCK_ROWS;
        if (cursor->since && stamp_at(&changes->block_stamps[row / BLOCK_ROWS]) <= cursor->since) {
            row = block_end;
            continue;
        }
        for (; row < block_end && row < end && count < most; row++, looked++) {
            refs[count].row = row;
            count += !cursor->since || stamp_at(&changes->stamps[row]) > cursor->since;
        }
    }
    pthread_rwlock_unlock(&changes->lock);
    cursor->position = row;
    return count;
}
