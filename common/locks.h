#ifndef COMMON_LOCKS_H
#define COMMON_LOCKS_H

#include <pthread.h>

/* Makes a lock whose waiting writers hold off new readers, so that no writer starves. */
static inline void fair_rwlock_init(pthread_rwlock_t *lock)
{
    *lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

#endif
