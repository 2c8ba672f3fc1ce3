/* Threads that help whichever request has a large job. A request never waits for its turn. */
#ifndef STORE_CPU_WORKERS_H
#define STORE_CPU_WORKERS_H

#include <stddef.h>

struct workers;

/* NULL if the threads could not be started. */
struct workers *workers_new(unsigned helpers);
void workers_free(struct workers *workers);

typedef void task_fn(const void *context, size_t index);

/* Runs task 0 to count - 1, on this thread and on the helpers if they are free. */
void workers_run(struct workers *workers, task_fn *task, const void *context, size_t count);

#endif
