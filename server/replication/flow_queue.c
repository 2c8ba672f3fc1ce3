#include "server/replication/flow_queue.h"

#include <stdlib.h>

enum { BATCH_BYTES = 512 << 10 }; /* up to which records are put together */

void flow_queue_init(struct flow_queue *queue)
{
    *queue = (struct flow_queue){0};
    alarm_init(&queue->alarm);
    STAILQ_INIT(&queue->batches);
}

void flow_queue_destroy(struct flow_queue *queue)
{
    for (struct flow_batch *batch; (batch = flow_queue_take(queue, 0));)
        flow_batch_free(queue, batch);
}

struct wire_writer flow_writer(enum flow_kind kind, uint64_t copy, const char *variable)
{
    struct wire_writer writer = {0};
    struct flow_head head = {0, kind, copy};
    WIRE_PUT(&writer, head);
    wire_put_text(&writer, variable);
    return writer;
}

static bool add(struct flow_queue *queue, uint32_t target, struct wire_writer *writer)
{
    struct flow_batch *batch = queue->open[target];
    if (batch && batch->writer.used + writer->used <= BATCH_BYTES) {
        wire_put(&batch->writer, writer->bytes, writer->used);
        return !batch->writer.has_failed;
    }
    if (!(batch = queue->open[target] = malloc(sizeof *batch)))
        return false;
    *batch = (struct flow_batch){.target = target, *writer};
    *writer = (struct wire_writer){0};
    STAILQ_INSERT_TAIL(&queue->batches, batch, link);
    return true;
}

void flow_queue_add(struct flow_queue *queue, uint32_t target, struct wire_writer *writer)
{
    size_t size = writer->used;
    if (!writer->has_failed)
        ((struct flow_head *)writer->bytes)->size = size;
    pthread_mutex_lock(&queue->alarm.mutex);
    if (!writer->has_failed && add(queue, target, writer))
        queue->bytes += size;
    else
        queue->has_gap = true;
    pthread_cond_signal(&queue->alarm.changed);
    pthread_mutex_unlock(&queue->alarm.mutex);
    wire_free(writer);
}

struct flow_batch *flow_queue_take(struct flow_queue *queue, double seconds)
{
    pthread_mutex_lock(&queue->alarm.mutex);
    if (STAILQ_EMPTY(&queue->batches) && seconds > 0)
        clock_cond_wait(&queue->alarm.changed, &queue->alarm.mutex, clock_now() + seconds);
    struct flow_batch *batch = STAILQ_FIRST(&queue->batches);
    if (batch)
        STAILQ_REMOVE_HEAD(&queue->batches, link);
    if (batch && queue->open[batch->target] == batch)
        queue->open[batch->target] = NULL;
    pthread_mutex_unlock(&queue->alarm.mutex);
    return batch;
}

void flow_batch_free(struct flow_queue *queue, struct flow_batch *batch)
{
    queue->bytes -= batch->writer.used;
    wire_free(&batch->writer);
    free(batch);
}
