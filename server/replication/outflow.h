/*
 * A source's end of its flows: it copies the rows that are leaving into the queue. It knows nothing
 * of gRPC. One thread calls it, and once the move has ended every call fails.
 */
#ifndef REPLICATION_OUTFLOW_H
#define REPLICATION_OUTFLOW_H

#include "server/replication/forwarding.h"

/* It begins as zeros. */
struct outflow {
    struct forwarder forwarder;
    _Atomic uint64_t done_bytes; /* of the copies that stand, as store_weigh counts */
    uint64_t last_copy;

    /* A pass goes through the catalog, and finishes each variable in turn. */
    bool in_pass, needs_pass;
    char finished[LIMIT_NAME_BYTES + 1];
    uint64_t catalog_changes; /* the shard's, as the latest began */
};

/*
 * With the gate shut, in a move. `clocks` has a reading of each shard's, from one moment. False if
 * memory has run out. Close it in any case, once the shard's tap is gone.
 */
bool outflow_open(struct outflow *outflow, struct shard *shard, const double *clocks);
void outflow_close(struct outflow *outflow);

/* Whether there is nothing to copy just now. */
bool outflow_is_level(const struct outflow *outflow);

/* Copies about a MiB more, and gives how much. */
bool outflow_copy(struct outflow *outflow, uint64_t *bytes, struct error *error);

/* Has that copy begin again, unless it has already. It gives whether it will. */
bool outflow_note_lack(struct outflow *outflow, uint32_t target, struct flow_lack lack);

/* Adds the flows' last records for that round, unless it is not level or a request is running. */
bool outflow_seal(struct outflow *outflow, uint32_t round, bool *is_sealed, struct error *error);

#endif
