#include "tests/bench/crowd.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/clock.h"

enum { SETTLING_MICROSECONDS = 200000 };

struct member {
    struct crowd *crowd;
    paramd_client *client;
    struct worker *worker;
    size_t batch;
    pthread_t thread;
};

struct crowd {
    struct worker *owner;
    atomic_bool stopping;
    _Atomic uint64_t steps;
    size_t size;
    struct member members[];
};

struct crowd *crowd_new(const struct test_cluster *cluster, struct worker *owner, size_t size)
{
    struct crowd *crowd = allocate(1, sizeof *crowd + size * sizeof(struct member));
    crowd->owner = owner;
    crowd->size = size;
    for (size_t i = 0; i < size; i++) {
        paramd_client *client = cluster_connect(cluster, NULL);
        crowd->members[i] =
            (struct member){crowd, client, worker_beside(owner, client), i * ID_BATCHES / size};
    }
    return crowd;
}

void crowd_free(struct crowd *crowd)
{
    for (size_t i = 0; i < crowd->size; i++) {
        worker_leave(crowd->members[i].worker, crowd->owner);
        paramd_close(crowd->members[i].client);
    }
    free(crowd);
}

static void *keep_stepping(void *argument)
{
    struct member *member = argument;
    for (; !member->crowd->stopping; member->crowd->steps++)
        step_in_two_calls(member->worker, member->batch++);
    return NULL;
}

double crowd_steps_a_second(struct crowd *crowd, size_t count, double seconds)
{
    crowd->stopping = false;
    for (size_t i = 0; i < count; i++)
        if (pthread_create(&crowd->members[i].thread, NULL, keep_stepping, &crowd->members[i]) != 0)
            die("cannot start a thread");
    usleep(SETTLING_MICROSECONDS);
    double start = clock_now();
    uint64_t before = crowd->steps;
    usleep((useconds_t)(seconds * 1e6));
    double rate = (double)(crowd->steps - before) / (clock_now() - start);
    crowd->stopping = true;
    for (size_t i = 0; i < count; i++)
        pthread_join(crowd->members[i].thread, NULL);
    return rate;
}
