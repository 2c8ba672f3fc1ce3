#include "server/rpc/ring_outbox.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "common/container_of.h"

struct held_records {
    struct oplog_waiter waiter;
    struct ring_outbox *outbox;
    uint64_t end;
    bool is_released;
    struct held_records *next;
};

void ring_outbox_cut(struct ring_outbox *outbox)
{
    outbox->is_cut = true;
    shutdown(outbox->rings->socket, SHUT_RDWR);
}

static void publish(const struct ring_outbox *outbox, uint64_t end)
{
    if (!outbox->is_cut)
        rings_publish(outbox->rings, end);
}

static void on_released(struct oplog_waiter *waiter, bool is_safe)
{
    struct held_records *held = CONTAINER_OF(waiter, struct held_records, waiter);
    struct ring_outbox *outbox = held->outbox;
    pthread_mutex_lock(&outbox->mutex);
    held->is_released = true;
    if (!is_safe)
        ring_outbox_cut(outbox);
    while ((held = outbox->first) && held->is_released) {
        publish(outbox, held->end);
        outbox->first = held->next;
        outbox->count--;
        free(held);
    }
    pthread_mutex_unlock(&outbox->mutex);
    loan_release(outbox->loan);
}

/* NULL if it cannot. Only a client that lies about its reading has more than a ring can hold. */
static struct held_records *hold(struct ring_outbox *outbox, uint64_t life)
{
    size_t most = outbox->rings->size.ring_bytes / sizeof(struct ring_header);
    struct held_records *held = outbox->count < most ? malloc(sizeof *held) : NULL;
    if (!held)
        return NULL;
    *held = (struct held_records){{on_released, life}, outbox};
    *(outbox->first ? &outbox->last->next : &outbox->first) = held;
    outbox->last = held;
    outbox->count++;
    loan_hold(outbox->loan);
    return held;
}

void ring_outbox_post(struct ring_outbox *outbox, struct oplog *log, uint64_t life)
{
    bool waits = life && !oplog_is_safe(log, life);
    pthread_mutex_lock(&outbox->mutex);
    struct held_records *held = waits ? hold(outbox, life) : NULL;
    if (waits && !held)
        ring_outbox_cut(outbox);
    if (outbox->first)
        outbox->last->end = outbox->rings->written;
    else
        publish(outbox, outbox->rings->written);
    pthread_mutex_unlock(&outbox->mutex);
    if (held && !oplog_wait(log, &held->waiter))
        on_released(&held->waiter, true);
}
