#include "server/store/cpu/thread_pool.h"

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

struct thread_pool {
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

static void close_set(struct thread_pool *pool, const struct task_set *set)
{
    if (pool->open == set)
        pool->open = NULL;
}

static void *help(void *argument)
{
    struct thread_pool *pool = argument;
    pthread_mutex_lock(&pool->mutex);
    while (!pool->stopping) {
        struct task_set *set = pool->open;
        if (!set) {
            pthread_cond_wait(&pool->posted, &pool->mutex);
            continue;
        }
        set->helping++;
        pthread_mutex_unlock(&pool->mutex);
        pthread_cond_signal(&pool->posted); /* each helper that joins wakes one more */
        drain(set);
        pthread_mutex_lock(&pool->mutex);
        close_set(pool, set);
        if (--set->helping == 0)
            pthread_cond_broadcast(&pool->left);
    }
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

void thread_pool_run(struct thread_pool *pool, task_fn *task, const void *context, size_t count)
{
    struct task_set set = {task, context, count};
    if (count < 2 || pool->count == 0) {
        drain(&set);
        return;
    }
    pthread_mutex_lock(&pool->mutex);
    if (!pool->open)
        pool->open = &set;
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_signal(&pool->posted);

    drain(&set);

    pthread_mutex_lock(&pool->mutex);
    close_set(pool, &set);
    while (set.helping)
        pthread_cond_wait(&pool->left, &pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
}

struct thread_pool *thread_pool_new(unsigned helpers)
{
    struct thread_pool *pool = calloc(1, sizeof *pool + helpers * sizeof(pthread_t));
    if (!pool)
        return NULL;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->posted, NULL);
    pthread_cond_init(&pool->left, NULL);
    for (; pool->count < helpers; pool->count++) {
        if (pthread_create(&pool->threads[pool->count], NULL, help, pool) != 0) {
            thread_pool_free(pool);
            return NULL;
        }
    }
    return pool;
}

void thread_pool_free(struct thread_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->mutex);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->posted);
    pthread_mutex_unlock(&pool->mutex);
    for (unsigned i = 0; i < pool->count; i++)
        pthread_join(pool->threads[i], NULL);
    free(pool);
}
