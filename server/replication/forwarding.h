/* Passes a source's changes on to its targets: to each, the part that is for the rows it is
 * getting. */
#ifndef REPLICATION_FORWARDING_H
#define REPLICATION_FORWARDING_H

#include "server/replication/flow_queue.h"
#include "server/shard/shard.h"

struct flow_target {
    struct cluster_map moving; /* see cluster_map_between */
    uint32_t ticks_ahead;      /* its clock, of the source's */
};

struct forwarder {
    struct record_tap tap;
    struct shard *shard;
    struct flow_queue queue;
    struct flow_target *targets[LIMIT_SHARDS]; /* NULL for the other shards */
};

/* For its tap. */
void forward_record(struct record_tap *tap, const struct record *record);

#endif
