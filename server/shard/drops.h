/*
 * The variables that clients have lately dropped from a shard, by a hash of their names. With it a
 * save tells a variable that is half dropped from one that a shard has lost.
 */
#ifndef SHARD_DROPS_H
#define SHARD_DROPS_H

#include <pthread.h>
#include <stdbool.h>

#include "common/limits.h"

struct drops {
    pthread_mutex_t mutex;
    uint64_t hashes[LIMIT_REMEMBERED_DROPS]; /* the oldest first */
    size_t count;
};

uint64_t drops_hash(const char *name);

/* Makes it the newest. Past the limit, the oldest is forgotten. */
void drops_add(struct drops *drops, uint64_t hash);

bool drops_have(struct drops *drops, const char *name);

#endif
