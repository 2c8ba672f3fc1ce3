#include "server/timed_saves.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/lib/api/checkpoint.h"
#include "common/alarm.h"
#include "server/base/log.h"
#include "server/base/problems.h"
#include "server/checkpoint/listing.h"
#include "server/store/catalog.h"

/* A shard that was restarting fails a save but once. */
static const double RETRY_SECONDS = 10;

/* For a save that is overdue, so that clients come back to a new primary first. */
static const double SETTLING_SECONDS = 2;

struct timed_saves {
    struct store *store;
    struct self_caller *self;
    double seconds;
    bool incremental;
    double first_seconds;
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

    struct paramd_connect_options options = {.interrupted = is_stopping,
                                             .interrupted_context = timer};
    paramd_client *client;
    struct paramd_error error;
    bool saved = !self_connect(timer->self, options, &client, &error) &&
                 !checkpoint_save_timed(client, name, timer->incremental, &error);
    if (!saved && !timer->alarm.stopped) {
        problem_set(CHECK_SAVE_FAILED, "the last timed save failed: %s", error.message);
        log_error("the timed save has failed: %s", error.message);
    }
    paramd_close(client);
    return saved;
}

/* An empty cluster is not saved: that would push out the checkpoints of one that was not. */
static void *run_timer(void *argument)
{
    struct timed_saves *timer = argument;
    unsigned failures = 0;
    for (double pause = timer->first_seconds; alarm_sleep(&timer->alarm, pause);
         pause = failures == 1 ? fmin(timer->seconds, RETRY_SECONDS) : timer->seconds)
        if (catalog_count(timer->store))
            failures = save(timer) ? 0 : failures + 1;
    return NULL;
}

struct timed_saves *timed_saves_start(struct store *store, const struct settings *settings,
                                      struct self_caller *self, double head_start)
{
    struct timed_saves *timer = malloc(sizeof *timer);
    if (!timer)
        return NULL;
    *timer =
        (struct timed_saves){store, self, settings->save_every_seconds, settings->save_incremental,
                             fmax(settings->save_every_seconds - head_start,
                                  fmin(settings->save_every_seconds, SETTLING_SECONDS))};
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
