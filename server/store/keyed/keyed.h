/*
 * What a keyed variable has besides: its keys, and arrays that grow and shrink. Once its keys have
 * become row numbers, a pass over it is like any other.
 *
 * Two locks come before the stripes. `rows_lock` is shared from a lookup until the passes that use
 * its rows have finished, and is exclusive for what would pull rows from under them: growing,
 * moving and removing. `index_lock` is held briefly inside it, and exclusively for adding keys, so
 * that does not wait for other requests' kernels. Several variables are locked in the order of
 * their serials, with every rows_lock first.
 *
 * A *stray* is a key in the table that the map gives to another shard, since it is arriving or has
 * left. It takes room, but is otherwise as if it were not there.
 */
#ifndef KEYED_KEYED_H
#define KEYED_KEYED_H

#include "common/key_table.h"
#include "server/store/keyed/admission.h"
#include "server/store/variable.h"

/* The sweeper's own, for shrinking.c. Times are on the store's clock. */
struct shrinking {
    double due;         /* when it may begin, or 0 while the table has little to spare */
    double ended;       /* when it last gave memory back */
    uint64_t bytes;     /* that the table had then, or 0 once it has grown again */
    unsigned doublings; /* of the wait */
    uint32_t fill_from; /* where to look for free rows */
    bool under_way;     /* the end of a move sets it too */
};

struct keyed {
    pthread_rwlock_t rows_lock;
    pthread_rwlock_t index_lock;
    struct key_table table; /* each note is a struct timestamp: the row's last use */
    struct admission admission;

    const struct store *store;
    struct placement placement;
    uint32_t by_partition[PARTITION_COUNT]; /* how many keys it has */
    _Atomic uint32_t strays;                /* the sweeper looks with no lock */
    atomic_bool needs_purge;                /* of strays, and of their counts for admission */
    uint64_t purge_from;                    /* a row, or past those a bucket */

    uint64_t samples; /* drawn so far, for eviction */
    _Atomic uint32_t sweep_from;

    struct shrinking shrinking;
    _Atomic uint32_t peak_rows; /* the most before any removal since the sweeper last looked */
    _Atomic uint32_t pins;      /* see keyed_pin */

    _Atomic uint64_t row_count; /* without the strays. It may be read with no lock */
};

static inline bool keyed_owns(const struct keyed *keyed, int64_t key)
{
    return store_owns(keyed->store, keyed->placement, (uint64_t)key);
}

/* Whether that stored row has a key, which is no stray. */
static inline bool keyed_has_row(const struct keyed *keyed, uint64_t row)
{
    return bit_at(keyed->table.taken, row) &&
           (!keyed->strays || keyed_owns(keyed, keyed->table.entries[row].key));
}

/* After the map has changed. */
void keyed_recount(struct keyed *keyed);

/* For when none is arriving: has the sweeper remove them, and then give back their memory. */
void keyed_expect_strays(struct keyed *keyed);

/* What it counts against the memory limit with room for exactly `rows`. */
uint64_t keyed_bytes_for(struct variable *variable, uint64_t rows);

/* Both locks, shared; or the index's is released first. They take NULL, for a fixed-size variable.
 */
void keyed_hold(struct keyed *keyed);
void keyed_release(struct keyed *keyed);
void keyed_release_index(struct keyed *keyed);
void keyed_release_rows(struct keyed *keyed);

/*
 * For whoever keeps row numbers while it holds no lock. From the first keyed_hold after a pin until
 * the unpin, no row moves and no space is given back.
 */
static inline void keyed_pin(struct keyed *keyed)
{
    keyed->pins++;
}

static inline void keyed_unpin(struct keyed *keyed)
{
    keyed->pins--;
}

/* What becomes of a key that has no row. */
struct key_admission {
    int64_t key;
    bool gets_row;
    uint8_t pushes; /* if not: its new count, of which 0 forgets it */
};

/*
 * A change of a variable's keys, made in the order of these members. Removing needs rows_lock
 * exclusively, admitting needs either lock exclusively, and the table must expect the new keys.
 */
struct key_change {
    struct variable *variable;

    const uint32_t *removed; /* rows; NO_ROW and repeats are passed over */
    size_t removed_count;

    uint64_t now;         /* a struct timestamp: the last use of these rows, and of the new ones */
    const uint32_t *used; /* NO_ROW is passed over */
    size_t used_count;

    const struct key_admission *admissions;
    size_t admission_count;
    struct row_ref *new_rows; /* set, for each that gets a row */
    struct batch *batch;      /* to give those their initial values */
};

void keyed_apply(const struct key_change *change);

/* Two parts of that, for an import. Nobody else may see a new row before it has its values. */
uint32_t keyed_add(struct keyed *keyed, int64_t key, uint64_t note);
void keyed_fill(struct batch *batch, struct variable *variable, struct row_ref *refs, size_t count);

#endif
