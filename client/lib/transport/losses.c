#include "client/lib/transport/losses.h"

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

void losses_mark_reported(struct losses *losses, const struct call *call)
{
    if (losses->reported < call->losses_seen)
        losses->reported = call->losses_seen;
}
