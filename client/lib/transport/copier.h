/*
 * Copies and sums of rows, which run without the engine's mutex. The threads that wait for calls
 * run them, and helper threads join in while there are several, as for a call to several shards.
 *
 * Every function here needs that mutex.
 */
#ifndef LIB_COPIER_H
#define LIB_COPIER_H

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

enum { MOST_COPY_HELPERS = 7 };

struct copy {
    void (*run)(struct copy *copy);  /* without the mutex */
    void (*done)(struct copy *copy); /* with it, unless copier_finish has taken over */

    enum { COPY_IDLE, COPY_QUEUED, COPY_RUNNING } state;
    uint64_t serial;
    sem_t has_run;
    TAILQ_ENTRY(copy) queue;
};

struct copier {
    pthread_mutex_t *mutex;
    TAILQ_HEAD(, copy) queue;
    pthread_cond_t work;
    unsigned most_helpers, helper_count, idle_count;
    bool is_stopping;
    pthread_t helpers[MOST_COPY_HELPERS];
};

void copier_init(struct copier *copier, pthread_mutex_t *mutex);

/* It must have no copy. The mutex is released meanwhile. */
void copier_stop(struct copier *copier);

void copy_init(struct copy *copy, void (*run)(struct copy *), void (*done)(struct copy *));

/* Nobody is woken for it. */
void copier_add(struct copier *copier, struct copy *copy);

static inline bool copier_has_work(const struct copier *copier)
{
    return !TAILQ_EMPTY(&copier->queue);
}

/* Runs the first, if there is one, with the mutex released. */
void copier_run_one(struct copier *copier);

/* For what cannot go on beside a copy: runs it or waits for it, and keeps the mutex meanwhile. */
void copier_finish(struct copier *copier, struct copy *copy);

#endif
