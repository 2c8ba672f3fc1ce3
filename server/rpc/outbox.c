#include "server/rpc/outbox.h"

#include <stdlib.h>

struct held_reply {
    struct oplog_waiter waiter;
    struct outbox *outbox;
    grpc_byte_buffer *buffer;
    struct reservation reservation;
    bool is_released;
    struct held_reply *next;
};

static void cut(struct outbox *outbox, const char *why)
{
    if (!outbox->is_cut)
        grpc_call_cancel_with_status(outbox->call, (grpc_status_code)ERROR_OUTCOME_UNKNOWN, why,
                                     NULL);
    outbox->is_cut = true;
}

static void drop_first(struct outbox *outbox)
{
    struct held_reply *reply = outbox->first;
    outbox->first = reply->next;
    outbox->count--;
    grpc_byte_buffer_destroy(reply->buffer);
    request_memory_release(outbox->memory, &reply->reservation);
    free(reply);
}

/* The call may be freed as soon as `next` has been started, so that comes last. */
static void advance_and_unlock(struct outbox *outbox)
{
    while (!outbox->is_sending && outbox->first && outbox->first->is_released) {
        grpc_op op = {GRPC_OP_SEND_MESSAGE, .data.send_message = {outbox->first->buffer}};
        if ((outbox->is_sending = outbox->first->buffer && !outbox->is_cut))
            rpc_start_batch(outbox->call, &op, 1, &outbox->sent);
        else
            drop_first(outbox);
    }
    struct completion *next = outbox->first ? NULL : outbox->next;
    if (next)
        outbox->next = NULL;
    pthread_mutex_unlock(&outbox->mutex);
    if (next)
        rpc_start_batch(outbox->call, NULL, 0, next);
}

static void on_sent(struct completion *completion, bool ok)
{
    struct outbox *outbox = CONTAINER_OF(completion, struct outbox, sent);
    pthread_mutex_lock(&outbox->mutex);
    outbox->is_sending = false;
    outbox->is_cut |= !ok;
    drop_first(outbox);
    advance_and_unlock(outbox);
}

static void on_released(struct oplog_waiter *waiter, bool is_safe)
{
    struct held_reply *reply = CONTAINER_OF(waiter, struct held_reply, waiter);
    struct outbox *outbox = reply->outbox;
    pthread_mutex_lock(&outbox->mutex);
    reply->is_released = true;
    if (!is_safe)
        cut(outbox, "outcome unknown: this node has stopped being the primary");
    advance_and_unlock(outbox);
}

bool outbox_hold(struct outbox *outbox, struct oplog *log, uint64_t life, grpc_byte_buffer *buffer,
                 struct reservation *reservation)
{
    bool waits = life && !oplog_is_safe(log, life);
    pthread_mutex_lock(&outbox->mutex);
    bool holds = waits || outbox->first;
    struct held_reply *reply = holds ? malloc(sizeof *reply) : NULL;
    if (reply) {
        *reply = (struct held_reply){{on_released, life}, outbox, buffer, *reservation};
        reservation->bytes = 0;
        *(outbox->first ? &outbox->last->next : &outbox->first) = reply;
        outbox->last = reply;
        outbox->count++;
        if (!outbox->sent.done)
            outbox->sent = (struct completion){on_sent, .is_aside = true};
    } else if (holds) {
        cut(outbox, "outcome unknown: out of memory");
        grpc_byte_buffer_destroy(buffer);
    }
    pthread_mutex_unlock(&outbox->mutex);
    if (reply && !(waits && oplog_wait(log, &reply->waiter)))
        on_released(&reply->waiter, true);
    return holds;
}

bool outbox_defer(struct outbox *outbox, size_t count, struct completion *next)
{
    pthread_mutex_lock(&outbox->mutex);
    bool defers = outbox->count >= count;
    if (defers)
        outbox->next = next;
    pthread_mutex_unlock(&outbox->mutex);
    return defers;
}
