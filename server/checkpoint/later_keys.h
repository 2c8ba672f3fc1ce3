/*
 * What the later files of a chain say of a keyed variable's earlier rows. Stale rows are left out
 * as they are read, so a load never holds more keys than it ends with.
 */
#ifndef CHECKPOINT_LATER_KEYS_H
#define CHECKPOINT_LATER_KEYS_H

#include "common/key_table.h"
#include "server/checkpoint/reader.h"

/* Files are counted from 0, the one that has the variable whole. */
struct later_keys {
    struct key_table table; /* each note is the key's idle time at the last file */
    struct later_key {
        uint8_t stale_before, used_in; /* a file's number, or 0 */
    } * keys;
    uint64_t elapsed[MAX_CHAIN_FILES]; /* from each file to the last */
};

/* From the newest `depth` files of the shard. It keeps only this store's keys. Free it anyway. */
bool later_keys_read(struct later_keys *later, struct reader *reader, uint32_t shard, size_t depth,
                     const struct store *store, const struct definition *saved,
                     struct placement placement, struct error *error);

/* Takes the stale rows out of a chunk of that file, and brings its idle times up to date. */
void later_keys_apply(const struct later_keys *later, size_t file, struct row_chunk *chunk,
                      size_t first_column, size_t end_column);

void later_keys_free(struct later_keys *later);

#endif
