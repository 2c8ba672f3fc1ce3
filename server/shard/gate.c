#include "server/shard/gate.h"

#include <unistd.h>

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

bool gate_try_shut(struct gate *gate, double seconds)
{
    return rwlock_try_for(&gate->lock, (int64_t)(seconds * 1e6));
}

void gate_reopen(struct gate *gate)
{
    pthread_rwlock_unlock(&gate->lock);
}

/* Others wait behind each try, so tries start short, and a long request is waited out between them.
 */
void gate_drain(struct gate *gate)
{
    enum { FIRST_TRY_US = 10000, LONGEST_TRY_US = 1000000, PAUSES = 9 };
    for (int64_t try_us = FIRST_TRY_US;; try_us += try_us < LONGEST_TRY_US ? try_us / 2 : 0) {
        if (rwlock_try_for(&gate->lock, try_us))
            break;
        usleep((useconds_t)(PAUSES * try_us));
    }
    gate_reopen(gate);
}
