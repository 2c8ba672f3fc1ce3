#include "server/checkpoint/gate.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/random_id.h"
#include "server/store/shard.h"

void gate_init(struct gate *gate)
{
    *gate = (struct gate){.incarnation = random_id()};
    fair_rwlock_init(&gate->lock);
}

void gate_close(struct gate *gate, enum gate_state state)
{
    pthread_rwlock_wrlock(&gate->lock);
    gate->state = state;
    pthread_rwlock_unlock(&gate->lock);
}

const char *gate_closed_reason(const struct gate *gate)
{
    static const char *const objections[] = {
        [GATE_LOADING] = "a restore is under way",
        [GATE_CLOSED_FOR_GOOD] =
            "a restore has not finished, and requests are refused until one succeeds"};
    return objections[gate->state];
}

void gate_shut(struct gate *gate)
{
    pthread_rwlock_wrlock(&gate->lock);
}

void gate_open(struct gate *gate, uint64_t incarnation, const char *history, ...)
{
    pthread_rwlock_wrlock(&gate->lock);
    va_list arguments;
    va_start(arguments, history);
    vsnprintf(gate->history, sizeof gate->history, history, arguments);
    va_end(arguments);
    gate->incarnation = incarnation;
    gate->state = GATE_OPEN;
    pthread_rwlock_unlock(&gate->lock);
}
