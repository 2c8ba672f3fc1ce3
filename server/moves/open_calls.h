/* Finds the calls that have reached some of their shards and not yet all, from their censuses. */
#ifndef MOVES_OPEN_CALLS_H
#define MOVES_OPEN_CALLS_H

#include "proto/operations.h"

struct open_call {
    uint64_t client, sequence;
    uint64_t chunks; /* that have been applied, on all shards */
    bool is_connected;
    double since; /* when it was first seen so far */
};

/* All zeros has none. */
struct open_calls {
    struct open_call *all; /* by client and sequence number */
    size_t count;
};

/* Replaces them. False if memory has run out. */
bool open_calls_update(struct open_calls *calls, const Paramd__MoveReply *const *censuses,
                       size_t count);
void open_calls_free(struct open_calls *calls);

/* Whether a switch must wait for it. If its client has vanished, it stays applied in part. */
bool open_call_counts(const struct open_call *call);

#endif
