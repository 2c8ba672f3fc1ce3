/* Reading a piece of a variable exactly as it is, to copy or compare it. Nothing may change it. */
#ifndef REPLICATION_PIECES_H
#define REPLICATION_PIECES_H

#include "server/store/rows.h"

/*
 * Fills in a chunk that has its count, and its runs or else these stored rows. Its idle times count
 * back from the timestamp 0.
 */
bool piece_read(struct batch *batch, struct row_chunk *chunk, const uint32_t *rows,
                struct error *error);

uint64_t piece_hash(const struct row_chunk *chunk);

/* Of its counts, its options and its keys that wait for admission. */
uint64_t variable_hash(struct variable *variable);

#endif
