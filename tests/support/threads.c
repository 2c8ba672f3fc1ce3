#include "tests/support/threads.h"

#include <check.h>
#include <pthread.h>
#include <stdlib.h>

struct runner {
    pthread_t thread;
    pthread_barrier_t *start;
    void (*work)(size_t index);
    size_t index;
};

static void *run(void *argument)
{
    const struct runner *runner = argument;
    pthread_barrier_wait(runner->start);
    runner->work(runner->index);
    return NULL;
}

void run_threads(size_t count, void (*work)(size_t index))
{
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, (unsigned)count);
    struct runner *runners = calloc(count, sizeof *runners);
    for (size_t i = 0; i < count; i++) {
        runners[i] = (struct runner){.start = &start, work, i};
        ck_assert_int_eq(pthread_create(&runners[i].thread, NULL, run, &runners[i]), 0);
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(runners[i].thread, NULL);
    free(runners);
}
