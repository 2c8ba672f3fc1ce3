#ifndef COMMON_LOCKS_H
#define COMMON_LOCKS_H

#include <pthread.h>
#include <stdbool.h>

#include "common/clock.h"

/* Makes a lock whose waiting writers hold off new readers, so that no writer starves. */
static inline void fair_rwlock_init(pthread_rwlock_t *lock)
{
    *lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

/* Takes it exclusively, unless that would hold new readers off for longer than `microseconds`. */
static inline bool rwlock_try_for(pthread_rwlock_t *lock, int64_t microseconds)
{
    int64_t until_us = clock_stamp_after(0) + microseconds;
    struct timespec until = {until_us / 1000000, until_us % 1000000 * 1000};
    return pthread_rwlock_timedwrlock(lock, &until) == 0;
}

#endif
