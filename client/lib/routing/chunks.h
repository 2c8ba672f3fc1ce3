/*
 * Packs transfers into messages of a size that suits the link, and moves their rows in and out of
 * the payloads.
 *
 * Packing runs on the caller's thread. Rows move later, on any thread: see copier.h.
 *
 * A payload is copied from the caller's buffer when its message is sent. gRPC could read that
 * buffer directly, but it holds on to a blocked write past any deadline, and would then send
 * whatever the caller had put there since.
 */
#ifndef LIB_CHUNKS_H
#define LIB_CHUNKS_H

#include "client/lib/routing/transfer.h"
#include "client/lib/transport/link.h"

/* The part of a transfer that one message carries. Its `contents` are a list of these. */
struct piece {
    struct piece *next;
    struct transfer *transfer;
    size_t first_group;
    uint64_t row_count;
    uint64_t begin, end;
    bool continues, goes_on;
};

/*
 * Adds messages for the transfers, in their order, of a size that suits each of the
 * shards. `shards` says which to send to; NULL is all.
 */
bool chunks_add(const struct link_context *context, struct call *call, struct transfer *transfers,
                size_t count, const bool *shards, struct error *error);

#endif
