/*
 * Filling a standby, and comparing the standbys, while requests go on. Both put entries into the
 * log, each under the turn of the rows that it tells of, so it is true at its place there.
 *
 * A fill begins with an outline: all of the shard but its rows, from one moment. The rows follow, a
 * piece at a time.
 */
#ifndef REPLICATION_COPY_H
#define REPLICATION_COPY_H

#include "server/replication/oplog.h"

/* Its caller sets the first members, and zeroes the rest. Other threads may use the atomic ones. */
struct copy {
    struct shard *shard;
    struct oplog *log;
    struct oplog_reader *reader; /* to fill, and not attached yet; NULL to compare */
    uint64_t id;                 /* of a comparison */

    atomic_bool is_cancelled;
    _Atomic uint64_t done_bytes, total_bytes;
    _Atomic uint64_t compared, skipped; /* variables. Those in the unlocked modes may differ */
};

/* It returns once its last entry is in the log. */
bool copy_run(struct copy *copy, struct error *error);

#endif
