/* Copies between a chunk's rows and the stored ones. Neighbours in both go in one copy. */
#ifndef STORE_CHUNK_COPY_H
#define STORE_CHUNK_COPY_H

#include "server/store/rows.h"
#include "server/store/variable.h"

struct chunk_copy {
    struct batch *batch; /* prepared for copies of the whole chunk */
    const struct row_chunk *chunk;
    bool to_device;

    size_t position;         /* in the chunk, of the first of the next */
    struct row_span pending; /* not copied yet */
};

/* Makes the copy that is pending. Call it last. */
void chunk_copy_flush(struct chunk_copy *copy);

void chunk_copy_add(struct chunk_copy *copy, size_t position, struct row_span rows);

/* Adds those of a fixed-size variable's rows in the chunk that are stored here. */
void chunk_copy_add_runs(struct chunk_copy *copy);

/* Moves a row of the chunk to an earlier position, to close a gap. */
void chunk_move_row(struct row_chunk *chunk, size_t from, size_t to);

#endif
