#include "server/shard/tidying.h"

#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "server/shard/commit.h"
#include "server/shard/removal.h"
#include "server/store/catalog.h"
#include "server/store/keyed/shrinking.h"
#include "server/store/packing.h"

static const double TIDY_SECONDS = 0.1, COPY_TIDY_SECONDS = 0.04;
enum {
    PURGED_ROWS = 1 << 13, /* under one hold of the lock */
    PURGED_BUCKETS = 1 << 10,
    PAUSE_US = 3000 /* in which the requests that have waited for a variable get it */
};
#define FIRST_BUCKET (UINT64_C(1) << 32) /* as a purge_from */

static void purge_rows(struct shard *shard, struct variable *variable)
{
    struct keyed *keyed = variable->keyed;
    const struct key_table *table = &keyed->table;
    uint32_t rows[PURGED_ROWS];
    size_t count = 0;
    uint64_t row = keyed->purge_from;
    for (uint64_t end = row + PURGED_ROWS; row < end && row < table->end; row++)
        if (bit_at(table->taken, row) && !keyed_has_row(keyed, row))
            rows[count++] = (uint32_t)row;
    shard_evict(shard, variable, rows, count);
    keyed->purge_from = !keyed->strays ? FIRST_BUCKET : row < table->end ? row : 0;
}

/* Or a key that came back would be admitted on its old count. */
static void purge_counts(struct shard *shard, struct variable *variable)
{
    struct keyed *keyed = variable->keyed;
    struct key_admission forgotten[PURGED_BUCKETS * BUCKET_KEYS];
    struct key_change change = {variable, .admissions = forgotten};
    uint64_t at = keyed->purge_from - FIRST_BUCKET;
    for (uint64_t end = at + PURGED_BUCKETS; at < end && at < keyed->admission.bucket_count; at++) {
        const struct admission_bucket *bucket = &keyed->admission.buckets[at];
        for (size_t i = 0; i < BUCKET_KEYS; i++)
            if (bucket->pushes[i] && !keyed_owns(keyed, bucket->keys[i]))
                forgotten[change.admission_count++] = (struct key_admission){bucket->keys[i]};
    }
    if (change.admission_count)
        shard_commit(shard, &(struct record){RECORD_KEYS, .keys = &change});
    keyed->purge_from = FIRST_BUCKET + at;
    keyed->needs_purge = at < keyed->admission.bucket_count;
}

static void purge(struct shard *shard, struct variable *variable, double until)
{
    struct keyed *keyed = variable->keyed;
    while (keyed->needs_purge && clock_now() < until) {
        pthread_rwlock_wrlock(&keyed->rows_lock);
        (keyed->purge_from < FIRST_BUCKET ? purge_rows : purge_counts)(shard, variable);
        pthread_rwlock_unlock(&keyed->rows_lock);
    }
}

static void pack(struct store *store, struct variable *variable, double until)
{
    while (variable->is_untidy && clock_now() < until && catalog_take_alone(store, variable)) {
        variable_pack(store, variable);
        catalog_share_again(variable);
        if (variable->is_untidy && atomic_exchange(&store->has_kept_waiting, false))
            usleep(PAUSE_US);
    }
}

/* Whether it is tidy. */
static bool tidy(struct shard *shard, struct variable *variable, double until)
{
    if (variable->keyed) {
        purge(shard, variable, until);
        return !variable->keyed->needs_purge && !variable->keyed->shrinking.under_way;
    }
    if (!shard->store.is_moving) /* the next index has the blocks where they are now */
        pack(&shard->store, variable, until);
    return !variable->is_untidy;
}

static void note_tidiness(struct store *store, bool is_tidy)
{
    if (!is_tidy || store->is_moving)
        return;
    store->is_untidy = false;
    if (store->memory.trim)
        store->memory.trim(0);
}

bool shard_tidy(struct shard *shard)
{
    struct store *store = &shard->store;
    if (!store->is_untidy && !store->is_moving)
        return false;
    double until = clock_now() + TIDY_SECONDS;
    bool is_tidy = true;
    /* One reference at a time, so that no other variable is kept from being altered. */
    char name[LIMIT_NAME_BYTES + 1] = "";
    for (struct variable *variable; (variable = catalog_acquire_next(store, name));
         variable_release(store, variable)) {
        memcpy(name, variable->definition.name, sizeof name);
        is_tidy &= tidy(shard, variable, until);
    }
    note_tidiness(store, is_tidy);
    return !is_tidy && !store->is_moving && clock_now() >= until;
}

void shard_tidy_copy(struct shard *shard)
{
    struct store *store = &shard->store;
    double until = clock_now() + COPY_TIDY_SECONDS;
    bool is_tidy = true, packs = store->is_untidy && !store->is_moving;
    for (size_t i = 0; (packs || store->keyed_variables) && i < store->variable_count; i++) {
        struct variable *variable = store->variables[i];
        if (variable->keyed && !variable->is_partial)
            keyed_review_size(store, variable);
        while (packs && variable->is_untidy && clock_now() < until)
            variable_pack(store, variable);
        is_tidy &= !variable->is_untidy;
    }
    if (packs)
        note_tidiness(store, is_tidy);
}
