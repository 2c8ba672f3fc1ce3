#include "server/sweeper.h"

#include <stdlib.h>

#include "common/alarm.h"

static const double SWEEP_SECONDS = 0.1;

struct sweeper {
    struct store *store;
    struct gate *gate;
    struct alarm alarm;
    pthread_t thread;
};

/* Like a request, it keeps out of a restore's way. */
static void *run_sweeper(void *argument)
{
    struct sweeper *sweeper = argument;
    while (alarm_sleep(&sweeper->alarm, SWEEP_SECONDS)) {
        pthread_rwlock_rdlock(&sweeper->gate->lock);
        if (sweeper->gate->state == GATE_OPEN)
            store_sweep(sweeper->store);
        pthread_rwlock_unlock(&sweeper->gate->lock);
    }
    return NULL;
}

struct sweeper *sweeper_start(struct store *store, struct gate *gate)
{
    struct sweeper *sweeper = malloc(sizeof *sweeper);
    if (!sweeper)
        return NULL;
    *sweeper = (struct sweeper){store, gate};
    alarm_init(&sweeper->alarm);
    if (pthread_create(&sweeper->thread, NULL, run_sweeper, sweeper) == 0)
        return sweeper;
    free(sweeper);
    return NULL;
}

void sweeper_stop(struct sweeper *sweeper)
{
    alarm_stop(&sweeper->alarm);
    pthread_join(sweeper->thread, NULL);
    free(sweeper);
}
