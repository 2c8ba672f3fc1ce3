/* Every deadline is in seconds on the monotonic clock. */
#ifndef COMMON_CLOCK_H
#define COMMON_CLOCK_H

#include <pthread.h>
#include <time.h>

#include "common/limits.h"

static inline double clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Microseconds since 1970: now, unless the clock is behind `earlier_us`. */
static inline int64_t clock_stamp_after(int64_t earlier_us)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t now_us = now.tv_sec * 1000000 + now.tv_nsec / 1000;
    return now_us > earlier_us ? now_us : earlier_us + (earlier_us < LIMIT_TIME_US);
}

static inline void clock_cond_init(pthread_cond_t *cond)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
}

/* For a condition from clock_cond_init. */
static inline void clock_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, double deadline)
{
    time_t whole = (time_t)deadline;
    struct timespec until = {whole, (long)((deadline - (double)whole) * 1e9)};
    pthread_cond_timedwait(cond, mutex, &until);
}

#endif
