/* What a source has yet to send, to each of its targets. Any thread may call any function. */
#ifndef REPLICATION_FLOW_QUEUE_H
#define REPLICATION_FLOW_QUEUE_H

#include <sys/queue.h>

#include "common/alarm.h"
#include "common/limits.h"
#include "server/replication/flow.h"

/* Some whole records. */
struct flow_batch {
    STAILQ_ENTRY(flow_batch) link;
    uint32_t target;
    struct wire_writer writer;
};

struct flow_queue {
    struct alarm alarm; /* whose mutex guards the next two. It is signalled when there is more */
    STAILQ_HEAD(, flow_batch) batches;
    struct flow_batch *open[LIMIT_SHARDS]; /* by target: its last in there */
    _Atomic uint64_t bytes;                /* of all that has not been freed */
    atomic_bool has_gap;                   /* memory ran out */
};

void flow_queue_init(struct flow_queue *queue);
void flow_queue_destroy(struct flow_queue *queue);

/* Begins a record. */
struct wire_writer flow_writer(enum flow_kind kind, uint64_t copy, const char *variable);

/* It takes the writer over. */
void flow_queue_add(struct flow_queue *queue, uint32_t target, struct wire_writer *writer);

/* The oldest, or NULL if none comes in that time. Free it once its target has it. */
struct flow_batch *flow_queue_take(struct flow_queue *queue, double seconds);
void flow_batch_free(struct flow_queue *queue, struct flow_batch *batch);

#endif
