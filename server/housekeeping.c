#include "server/housekeeping.h"

#include <stdlib.h>

#include "common/alarm.h"
#include "server/rpc/audit.h"
#include "server/shard/groups.h"
#include "server/shard/removal.h"
#include "server/shard/tidying.h"

static const double SWEEP_SECONDS = 0.1, TIDYING_PAUSE_SECONDS = 0.005;

/* Two threads, since a sweep may wait for requests, and leases must not wait for that. */
struct housekeeping {
    struct shard *shard;
    struct alarm alarm;
    pthread_t threads[2];
    size_t thread_count;
};

/* Like a request, it keeps out of the way of a restore or a switch. */
static void *sweep(void *argument)
{
    struct housekeeping *housekeeping = argument;
    struct shard *shard = housekeeping->shard;
    for (double pause = SWEEP_SECONDS; alarm_sleep(&housekeeping->alarm, pause);) {
        pause = SWEEP_SECONDS;
        pthread_rwlock_rdlock(&shard->gate.lock);
        if (shard->gate.state == GATE_OPEN && !shard->barrier.is_raised) {
            shard_sweep(shard);
            if (shard_tidy(shard))
                pause = TIDYING_PAUSE_SECONDS;
        }
        pthread_rwlock_unlock(&shard->gate.lock);
        audit_count_unlogged(false);
    }
    return NULL;
}

static void *review_groups(void *argument)
{
    struct housekeeping *housekeeping = argument;
    double pause;
    do {
        struct news news;
        audit_begin(&news);
        pause = shard_review_groups(housekeeping->shard);
        audit_end(&news, NULL);
    } while (alarm_sleep(&housekeeping->alarm, pause));
    return NULL;
}

static bool start_thread(struct housekeeping *housekeeping, void *(*run)(void *))
{
    bool started = pthread_create(&housekeeping->threads[housekeeping->thread_count], NULL, run,
                                  housekeeping) == 0;
    housekeeping->thread_count += started;
    return started;
}

struct housekeeping *housekeeping_start(struct shard *shard)
{
    struct housekeeping *housekeeping = malloc(sizeof *housekeeping);
    if (!housekeeping)
        return NULL;
    *housekeeping = (struct housekeeping){shard};
    alarm_init(&housekeeping->alarm);
    if (start_thread(housekeeping, sweep) &&
        (shard->store.config.shard != 0 || start_thread(housekeeping, review_groups)))
        return housekeeping;
    housekeeping_stop(housekeeping);
    return NULL;
}

void housekeeping_stop(struct housekeeping *housekeeping)
{
    if (!housekeeping)
        return;
    alarm_stop(&housekeeping->alarm);
    while (housekeeping->thread_count)
        pthread_join(housekeeping->threads[--housekeeping->thread_count], NULL);
    audit_count_unlogged(true);
    free(housekeeping);
}
