/*
 * One reply to a follower, as in paramd.proto. The shard keeps nothing for a follower: its cursor
 * says all. The results are in the arena, but for the output.
 */
#ifndef STORE_FOLLOW_H
#define STORE_FOLLOW_H

#include "common/values.h"
#include "server/store/changes.h"
#include "server/store/store.h"

enum { FOLLOW_REPLY_BYTES = 1 << 20 }; /* and one row more */

struct follow_request {
    const char *variable;
    uint64_t fingerprint;
    enum dtype dtype;
    bool average;
    struct arena *arena;
    struct follow_cursor cursor; /* it is moved on */

    bool starts_over, more;
    int64_t *deleted;
    size_t deleted_count;
    int64_t *ids;
    size_t id_count;
    void *output; /* from malloc, or NULL if there is none */
    size_t output_bytes;
};

bool store_follow(struct store *store, struct follow_request *request, struct error *error);

#endif
