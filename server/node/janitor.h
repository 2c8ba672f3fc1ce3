/* A thread that removes the saves of members that their shards have gone on from, and minds the
 * rest. */
#ifndef NODE_JANITOR_H
#define NODE_JANITOR_H

#include "common/alarm.h"
#include "server/map/roster.h"

/* Its owner sets the first two, and zeroes the rest. */
struct janitor {
    const struct settings *settings;
    struct roster *roster;

    atomic_int
        unused_save; /* the shard of one that may be later than what is served; or NO_SHARD */
    bool has_thread;
    pthread_t thread;
    struct alarm alarm;
};

bool janitor_start(struct janitor *janitor);
void janitor_stop(struct janitor *janitor);

#endif
