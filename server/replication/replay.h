/*
 * A standby's part: applying the entries of a primary's log. It decides nothing.
 *
 * One thread calls it. Others may look at the shard's counters, its history and the number of its
 * variables meanwhile, and at nothing else.
 */
#ifndef REPLICATION_REPLAY_H
#define REPLICATION_REPLAY_H

#include "server/shard/shard.h"

/* How a standby has differed from its primary. */
struct comparison {
    uint64_t id;
    uint64_t differences;                /* in pieces of about a MiB */
    char variable[LIMIT_NAME_BYTES + 1]; /* the first that differed */
};

/* It begins with the shard, and otherwise zeros. */
struct replay {
    struct shard *shard;
    bool is_filled;
    struct comparison running, finished;
    uint64_t kinds_seen; /* a bit for each */
};

/* Two nodes can exchange entries only if this is the same on both. */
uint64_t oplog_format(void);

/* It may change the bytes, which are aligned. After a failure the shard is no copy any more. */
bool replay_entry(struct replay *replay, char *bytes, size_t size, struct error *error);

/* For a shard that has been a primary until now, and so is whole. */
void replay_resume(struct replay *replay);

#endif
