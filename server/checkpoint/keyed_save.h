/*
 * Saving a keyed variable while keys come and go. The file's header needs its sizes first, so the
 * rows that are taken then are the ones that are saved, each with whichever key it has by its turn.
 */
#ifndef CHECKPOINT_KEYED_SAVE_H
#define CHECKPOINT_KEYED_SAVE_H

#include "server/checkpoint/tensors.h"

struct key_census {
    const uint64_t *taken; /* a bit for each row before `end` */
    uint64_t end;
    uint64_t row_count;

    int64_t *waiting_keys; /* those that are counted for admission */
    uint8_t *waiting_pushes;
    uint64_t waiting_count;
};

/* False if memory has run out. */
bool census_take(struct variable *variable, struct arena *arena, struct key_census *census);

/*
 * Of the copy's rows, those in the census: each array's in turn, and then those of key_arrays. They
 * are `copy->count` rows apart in `copy->host`.
 */
bool census_copy(struct store *store, const struct key_census *census, const struct row_copy *copy,
                 uint64_t *kept, struct error *error);

#endif
