/*
 * What a keyed variable has besides: its keys, and arrays that grow. Once its keys have become row
 * numbers, a pass over it is like any other.
 *
 * Two locks come before the stripes. `rows_lock` is shared from a lookup until the passes that use
 * its rows have finished, and is exclusive for what would pull rows from under them: growing and
 * removing. `index_lock` is held briefly inside it, and exclusively for adding keys, so that
 * does not wait for other requests' kernels. Several variables are locked in the order of their
 * serials, with every rows_lock first.
 */
#ifndef KEYED_KEYED_H
#define KEYED_KEYED_H

#include "common/key_table.h"
#include "server/store/keyed/admission.h"
#include "server/store/variable.h"

struct keyed {
    pthread_rwlock_t rows_lock;
    pthread_rwlock_t index_lock;
    struct key_table table; /* each note is a struct moment: the row's last use */
    struct admission admission;

    struct allocation {
        char *memory;
        size_t bytes;
    } allocations[MAX_ARRAYS];

    uint32_t scan_tag; /* tells its cursors from those of a table whose rows lay elsewhere */
    uint64_t samples;  /* drawn so far, for eviction */
    _Atomic uint32_t sweep_from;

    /* These two may be read with no lock. */
    _Atomic uint64_t row_count;
    _Atomic uint64_t bytes; /* that it counts against the memory limit */
};

/* With no rows. */
bool keyed_new(struct store *store, struct variable *variable, struct error *error);
void keyed_free(struct store *store, struct keyed *keyed);

/* What it counts against the memory limit with room for exactly `rows`. */
uint64_t keyed_bytes_for(struct variable *variable, uint64_t rows);

/* Both locks, shared; or the index's is released first. They take NULL, for a fixed-size variable.
 */
void keyed_hold(struct keyed *keyed);
void keyed_release(struct keyed *keyed);
void keyed_release_index(struct keyed *keyed);
void keyed_release_rows(struct keyed *keyed);

/* The next two need rows_lock exclusively. Room for `rows`, and if it can, for more up to `most`.
 */
bool keyed_grow(struct store *store, struct batch *batch, struct variable *variable, uint64_t rows,
                uint64_t most, struct error *error);
void keyed_remove(struct variable *variable, uint32_t row);

/* These two need either lock exclusively, and no release between adding rows and filling them. */
uint32_t keyed_add(struct keyed *keyed, int64_t key, uint64_t note);
void keyed_fill(struct batch *batch, struct variable *variable, struct row_ref *refs, size_t count);

#endif
