#include "client/lib/transport/copier.h"

#include <sched.h>

#include "client/lib/transport/threads.h"

void copier_init(struct copier *copier, pthread_mutex_t *mutex)
{
    cpu_set_t usable;
    unsigned others = sched_getaffinity(0, sizeof usable, &usable)
                          ? MOST_COPY_HELPERS
                          : (unsigned)CPU_COUNT(&usable) - 1;
    *copier = (struct copier){mutex, .work = PTHREAD_COND_INITIALIZER,
                              others < MOST_COPY_HELPERS ? others : MOST_COPY_HELPERS};
    TAILQ_INIT(&copier->queue);
}

void copier_stop(struct copier *copier)
{
    copier->is_stopping = true;
    pthread_cond_broadcast(&copier->work);
    pthread_mutex_unlock(copier->mutex);
    for (unsigned i = 0; i < copier->helper_count; i++)
        pthread_join(copier->helpers[i], NULL);
    pthread_mutex_lock(copier->mutex);
}

void copy_init(struct copy *copy, void (*run)(struct copy *), void (*done)(struct copy *))
{
    *copy = (struct copy){run, done};
    sem_init(&copy->has_run, 0, 0);
}

void copier_add(struct copier *copier, struct copy *copy)
{
    copy->state = COPY_QUEUED;
    TAILQ_INSERT_TAIL(&copier->queue, copy, queue);
}

static void *help(void *argument)
{
    struct copier *copier = argument;
    pthread_mutex_lock(copier->mutex);
    while (!copier->is_stopping) {
        if (copier_has_work(copier)) {
            copier_run_one(copier);
            continue;
        }
        copier->idle_count++;
        pthread_cond_wait(&copier->work, copier->mutex);
        copier->idle_count--;
    }
    pthread_mutex_unlock(copier->mutex);
    return NULL;
}

static void call_helper(struct copier *copier)
{
    if (copier->idle_count)
        pthread_cond_signal(&copier->work);
    else if (copier->helper_count < copier->most_helpers)
        copier->helper_count +=
            thread_start(&copier->helpers[copier->helper_count], help, copier, &(struct error){0});
}

void copier_run_one(struct copier *copier)
{
    struct copy *copy = TAILQ_FIRST(&copier->queue);
    if (!copy)
        return;
    TAILQ_REMOVE(&copier->queue, copy, queue);
    copy->state = COPY_RUNNING;
    uint64_t serial = copy->serial;
    if (copier_has_work(copier))
        call_helper(copier);
    pthread_mutex_unlock(copier->mutex);
    copy->run(copy);
    sem_post(&copy->has_run);
    pthread_mutex_lock(copier->mutex);
    if (copy->serial != serial)
        return;
    copier_finish(copier, copy);
    copy->done(copy);
}

void copier_finish(struct copier *copier, struct copy *copy)
{
    if (copy->state == COPY_QUEUED) {
        TAILQ_REMOVE(&copier->queue, copy, queue);
        copy->run(copy);
    }
    while (copy->state == COPY_RUNNING && sem_wait(&copy->has_run) != 0)
        continue; /* a signal has come */
    copy->state = COPY_IDLE;
    copy->serial++;
}
