#include "client/lib/transport/losses.h"

#include <string.h>

void losses_record(struct losses *losses, uint32_t shard, uint64_t incarnation,
                   uint64_t last_sequence, const struct error *error)
{
    if (incarnation != losses->latest_incarnation) {
        losses->latest_incarnation = incarnation;
        losses->last_sequence_before = last_sequence;
        losses->found++;
    }
    losses->shard = shard;
    losses->error = *error;
}

void losses_expect(struct losses *losses, uint64_t incarnation, uint64_t last_sequence)
{
    losses->latest_incarnation = incarnation;
    losses->last_sequence_before = last_sequence;
    losses->reported = losses->found;
}

const struct error *losses_attach(const struct losses *losses, struct message *message)
{
    message->shard = losses->shard;
    message->call->losses_seen = losses->found;
    return &losses->error;
}

void losses_hear_of_job(struct losses *losses, uint64_t restore_id, uint64_t last_sequence)
{
    for (size_t i = 0; i < losses->heard_count; i++)
        if (losses->heard[i] == restore_id)
            return;
    if (losses->heard_count == LIMIT_HEARD_RESTORES) {
        size_t bytes = --losses->heard_count * sizeof(uint64_t);
        memmove(losses->heard, losses->heard + 1, bytes);
        memmove(losses->heard_after, losses->heard_after + 1, bytes);
    }
    losses->heard[losses->heard_count] = restore_id;
    losses->heard_after[losses->heard_count++] = last_sequence;
}

size_t losses_heard_by(const struct losses *losses, const struct call *call)
{
    size_t count = losses->heard_count;
    while (count && losses->heard_after[count - 1] >= call->sequence)
        count--;
    return count;
}

void losses_mark_reported(struct losses *losses, const struct call *call, uint64_t last_sequence)
{
    for (const struct message *message = call->messages; message; message = message->next)
        if (message->restore_id)
            losses_hear_of_job(losses, message->restore_id, last_sequence);
    if (losses->reported < call->losses_seen)
        losses->reported = call->losses_seen;
}
