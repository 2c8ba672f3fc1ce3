#include "server/store/cpu/workers.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

struct task_set {
    task_fn *task;
    const void *context;
    size_t count;
    atomic_size_t next;
    unsigned helping;
};

struct workers {
    pthread_mutex_t mutex;
    pthread_cond_t posted;
    pthread_cond_t left;
    struct task_set *open; /* one that helpers may join */
    bool stopping;
    unsigned count;
    pthread_t threads[];
};

static void drain(struct task_set *set)
{
    for (size_t i; (i = atomic_fetch_add(&set->next, 1)) < set->count;)
        set->task(set->context, i);
}

static void close_set(struct workers *workers, const struct task_set *set)
{
    if (workers->open == set)
        workers->open = NULL;
}

static void *help(void *argument)
{
    struct workers *workers = argument;
    pthread_mutex_lock(&workers->mutex);
    while (!workers->stopping) {
        struct task_set *set = workers->open;
        if (!set) {
            pthread_cond_wait(&workers->posted, &workers->mutex);
            continue;
        }
        set->helping++;
        pthread_mutex_unlock(&workers->mutex);
        pthread_cond_signal(&workers->posted); /* each helper that joins wakes one more */
        drain(set);
        pthread_mutex_lock(&workers->mutex);
        close_set(workers, set);
        if (--set->helping == 0)
            pthread_cond_broadcast(&workers->left);
    }
    pthread_mutex_unlock(&workers->mutex);
    return NULL;
}

void workers_run(struct workers *workers, task_fn *task, const void *context, size_t count)
{
    struct task_set set = {task, context, count};
    if (count < 2 || workers->count == 0) {
        drain(&set);
        return;
    }
    pthread_mutex_lock(&workers->mutex);
    if (!workers->open)
        workers->open = &set;
    pthread_mutex_unlock(&workers->mutex);
    pthread_cond_signal(&workers->posted);

    drain(&set);

    pthread_mutex_lock(&workers->mutex);
    close_set(workers, &set);
    while (set.helping)
        pthread_cond_wait(&workers->left, &workers->mutex);
    pthread_mutex_unlock(&workers->mutex);
}

struct workers *workers_new(unsigned helpers)
{
    struct workers *workers = calloc(1, sizeof *workers + helpers * sizeof(pthread_t));
    if (!workers)
        return NULL;
    pthread_mutex_init(&workers->mutex, NULL);
    pthread_cond_init(&workers->posted, NULL);
    pthread_cond_init(&workers->left, NULL);
    for (; workers->count < helpers; workers->count++) {
        if (pthread_create(&workers->threads[workers->count], NULL, help, workers) != 0) {
            workers_free(workers);
            return NULL;
        }
    }
    return workers;
}

void workers_free(struct workers *workers)
{
    if (!workers)
        return;
    pthread_mutex_lock(&workers->mutex);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->posted);
    pthread_mutex_unlock(&workers->mutex);
    for (unsigned i = 0; i < workers->count; i++)
        pthread_join(workers->threads[i], NULL);
    free(workers);
}
