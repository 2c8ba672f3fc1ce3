#include "server/shard/gate.h"

#include "common/locks.h"
#include "common/random_id.h"

void gate_init(struct gate *gate)
{
    *gate = (struct gate){.incarnation = random_id()};
    fair_rwlock_init(&gate->lock);
}

const char *gate_closed_reason(const struct gate *gate)
{
    static const char *const reasons[] = {
        [GATE_LOADING] = "a restore is under way",
        [GATE_CLOSED_FOR_GOOD] =
            "a restore has not finished, and requests are refused until one succeeds"};
    return reasons[gate->state];
}

void gate_shut(struct gate *gate)
{
    pthread_rwlock_wrlock(&gate->lock);
}

void gate_reopen(struct gate *gate)
{
    pthread_rwlock_unlock(&gate->lock);
}
