/* What a periodic thread sleeps on, so that it can be stopped at once. */
#ifndef COMMON_ALARM_H
#define COMMON_ALARM_H

#include <stdatomic.h>
#include <stdbool.h>

#include "common/clock.h"

struct alarm {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    atomic_bool stopped;
};

static inline void alarm_init(struct alarm *alarm)
{
    *alarm = (struct alarm){PTHREAD_MUTEX_INITIALIZER};
    clock_cond_init(&alarm->changed);
}

/* False once it has been stopped. */
static inline bool alarm_sleep(struct alarm *alarm, double seconds)
{
    double due = clock_now() + seconds;
    pthread_mutex_lock(&alarm->mutex);
    while (!alarm->stopped && clock_now() < due)
        clock_cond_wait(&alarm->changed, &alarm->mutex, due);
    pthread_mutex_unlock(&alarm->mutex);
    return !alarm->stopped;
}

static inline void alarm_stop(struct alarm *alarm)
{
    pthread_mutex_lock(&alarm->mutex);
    alarm->stopped = true;
    pthread_cond_broadcast(&alarm->changed);
    pthread_mutex_unlock(&alarm->mutex);
}

#endif
