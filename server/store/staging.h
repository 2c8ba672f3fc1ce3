/* Where a shard keeps each sync group's staged parts until it hears which of them count. */
#ifndef STORE_STAGING_H
#define STORE_STAGING_H

#include <pthread.h>
#include <sys/queue.h>

#include "server/store/store.h"

struct part;

struct staging {
    pthread_mutex_t mutex;
    TAILQ_HEAD(, staged_group) groups; /* the least recently used first */
    size_t group_count;
    _Atomic uint64_t bytes;
};

void staging_init(struct staging *staging);
void staging_clear(struct staging *staging);

/* Takes over a list of parts that have one tag, even if it fails. It keeps all of them or none. */
bool staging_add(struct store *store, struct part *parts, struct error *error);

#endif
