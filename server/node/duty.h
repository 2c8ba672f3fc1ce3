/*
 * Whether this node serves its shard, as requests see it. A tenure lasts from when it begins to
 * serve until it stops, and what a stream has learnt in one is void in the next.
 */
#ifndef NODE_DUTY_H
#define NODE_DUTY_H

#include "server/node/storage.h"
#include "server/replication/oplog.h"

struct duty {
    struct oplog *log;
    pthread_rwlock_t lock;
    _Atomic uint64_t tenure; /* 0 between two */
    uint64_t last_tenure;
    struct storage *_Atomic storage; /* NULL without a data-dir, and while that is being opened */
    _Atomic uint64_t map_stamp;      /* of the latest view */

    /* Of pulls and pushes, to tell whether they are stuck. */
    atomic_uint running;
    _Atomic uint64_t finished;
};

void duty_init(struct duty *duty, struct oplog *log);

/* Gives the tenure, which then lasts until duty_leave; or 0, and then there is nothing to leave. */
uint64_t duty_enter(struct duty *duty);
void duty_leave(struct duty *duty);

void duty_begin(struct duty *duty);

/* These two wait for those who have entered, and are false if some are still there after that long.
 */
bool duty_end(struct duty *duty, double seconds);
bool duty_withdraw_storage(struct duty *duty, double seconds);

#endif
