/* Threads that help whichever request has a large job. A request never waits for its turn. */
#ifndef STORE_CPU_THREAD_POOL_H
#define STORE_CPU_THREAD_POOL_H

#include <stddef.h>

struct thread_pool;

/* NULL if the threads could not be started. */
struct thread_pool *thread_pool_new(unsigned helpers);
void thread_pool_free(struct thread_pool *pool);

typedef void task_fn(const void *context, size_t index);

/* Runs task 0 to count - 1, on this thread and on the helpers if they are free. */
void thread_pool_run(struct thread_pool *pool, task_fn *task, const void *context, size_t count);

#endif
