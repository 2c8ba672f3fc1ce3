#include "server/timed_saves.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/lib/checkpoint.h"
#include "proto/alarm.h"
#include "server/checkpoint/shelf.h"
#include "server/log.h"

/* A variable that was being created, or a shard that was restarting, fails a save but once. */
static const double RETRY_SECONDS = 10;

struct timed_saves {
    struct store *store;
    const char *address;
    double seconds;
    pthread_t thread;
    struct alarm alarm;
};

static bool is_stopping(void *timer)
{
    return ((struct timed_saves *)timer)->alarm.stopped;
}

/* A new client each time, which no earlier restart or restore concerns. */
static bool save(struct timed_saves *timer)
{
    struct timespec now;
    struct tm utc;
    char name[64];
    clock_gettime(CLOCK_REALTIME, &now);
    size_t length =
        strftime(name, sizeof name, TIMED_PREFIX "%Y%m%dT%H%M%S", gmtime_r(&now.tv_sec, &utc));
    snprintf(name + length, sizeof name - length, ".%03ldZ", now.tv_nsec / 1000000);

    struct paramd_connect_options options = {.interrupted = is_stopping, timer};
    paramd_client *client;
    struct paramd_error error;
    bool saved = !paramd_connect(timer->address, &options, &client, &error) &&
                 !checkpoint_save_timed(client, name, &error);
    if (!saved && !timer->alarm.stopped)
        log_error("the timed save has failed: %s", error.message);
    paramd_close(client);
    return saved;
}

/* An empty cluster is not saved: that would push out the checkpoints of one that was not. */
static void *run_timer(void *argument)
{
    struct timed_saves *timer = argument;
    unsigned failures = 0;
    while (alarm_sleep(&timer->alarm,
                       failures == 1 ? fmin(timer->seconds, RETRY_SECONDS) : timer->seconds))
        if (store_stats(timer->store).variables)
            failures = save(timer) ? 0 : failures + 1;
    return NULL;
}

struct timed_saves *timed_saves_start(struct store *store, const char *address, double seconds)
{
    struct timed_saves *timer = malloc(sizeof *timer);
    if (!timer)
        return NULL;
    *timer = (struct timed_saves){store, address, seconds};
    alarm_init(&timer->alarm);
    if (pthread_create(&timer->thread, NULL, run_timer, timer) == 0)
        return timer;
    free(timer);
    return NULL;
}

void timed_saves_stop(struct timed_saves *timer)
{
    if (!timer)
        return;
    alarm_stop(&timer->alarm);
    pthread_join(timer->thread, NULL);
    free(timer);
}
