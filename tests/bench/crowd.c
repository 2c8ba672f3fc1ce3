#include "tests/bench/crowd.h"

#include <math.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/bench/measure.h"
#include "tests/support/process.h"

enum { MOST_MEMBERS = 64, TEXT_BYTES = 32, SETTLING_MICROSECONDS = 200000, PATIENCE_SECONDS = 120 };

/* All of it is shared with the members, who replace the workload's pointers. */
struct crowd {
    char address[8 * TEXT_BYTES], name[TEXT_BYTES], rule[TEXT_BYTES], option[TEXT_BYTES];
    struct workload workload;
    bool only_pushes;
    size_t size, running;
    pid_t pids[MOST_MEMBERS];
    sem_t go[MOST_MEMBERS];
    sem_t resting;
    atomic_bool stopping, leaving;
    _Atomic uint64_t steps;
    double longest_steps[MOST_MEMBERS]; /* each is written as its member comes to rest */
};

static struct crowd *map_crowd(int descriptor)
{
    void *memory =
        mmap(NULL, sizeof(struct crowd), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED)
        die("cannot share memory with the crowd");
    return memory;
}

static void wait_until_resting(struct crowd *crowd, size_t count)
{
    struct timespec limit = {time(NULL) + PATIENCE_SECONDS};
    while (count--)
        if (sem_timedwait(&crowd->resting, &limit) != 0)
            die("a member of the crowd has failed");
}

struct crowd *crowd_new(const char *address, const struct workload *workload, size_t size,
                        bool only_pushes)
{
    int descriptor = memfd_create("crowd", 0);
    if (size > MOST_MEMBERS || ftruncate(descriptor, sizeof(struct crowd)) != 0)
        die("cannot make a crowd of %zu", size);
    struct crowd *crowd = map_crowd(descriptor);
    *crowd = (struct crowd){.workload = *workload, only_pushes, size};
    snprintf(crowd->address, sizeof crowd->address, "%s", address);
    snprintf(crowd->name, TEXT_BYTES, "%s", workload->name);
    snprintf(crowd->rule, TEXT_BYTES, "%s", workload->rule);
    snprintf(crowd->option, TEXT_BYTES, "%s", workload->options[0].name);
    sem_init(&crowd->resting, true, 0);
    for (size_t i = 0; i < size; i++) {
        char shared[TEXT_BYTES], index[TEXT_BYTES];
        snprintf(shared, sizeof shared, "%d", descriptor);
        snprintf(index, sizeof index, "%zu", i);
        sem_init(&crowd->go[i], true, 0);
        crowd->pids[i] = process_start(
            (const char *[]){"/proc/self/exe", CROWD_FLAG, shared, index, NULL}, -1, -1);
    }
    close(descriptor);
    wait_until_resting(crowd, size);
    return crowd;
}

void crowd_free(struct crowd *crowd, struct worker *owner)
{
    crowd->leaving = true;
    crowd_start(crowd, crowd->size);
    for (size_t i = 0; i < crowd->size; i++)
        if (process_wait(crowd->pids[i]) != 0)
            die("a member of the crowd has failed");
    worker_count_others(owner, crowd->steps);
    munmap(crowd, sizeof *crowd);
}

void crowd_start(struct crowd *crowd, size_t count)
{
    crowd->stopping = false;
    for (crowd->running = 0; crowd->running < count; crowd->running++)
        sem_post(&crowd->go[crowd->running]);
}

void crowd_stop(struct crowd *crowd)
{
    crowd->stopping = true;
    wait_until_resting(crowd, crowd->running);
}

uint64_t crowd_steps(const struct crowd *crowd)
{
    return crowd->steps;
}

double crowd_longest_step(const struct crowd *crowd)
{
    double longest = 0;
    for (size_t i = 0; i < crowd->running; i++)
        longest = fmax(longest, crowd->longest_steps[i]);
    return longest;
}

double crowd_steps_a_second(struct crowd *crowd, size_t count, double seconds)
{
    crowd_start(crowd, count);
    usleep(SETTLING_MICROSECONDS);
    double start = clock_now();
    uint64_t before = crowd->steps;
    usleep((useconds_t)(seconds * 1e6));
    double rate = (double)(crowd->steps - before) / (clock_now() - start);
    crowd_stop(crowd);
    return rate;
}

void crowd_member_main(const char *descriptor, const char *index)
{
    struct crowd *crowd = map_crowd((int)strtol(descriptor, NULL, 10));
    size_t own = strtoul(index, NULL, 10);
    struct workload workload = crowd->workload;
    workload.name = crowd->name;
    workload.rule = crowd->rule;
    workload.options[0].name = crowd->option;
    paramd_client *client;
    struct paramd_error error;
    must(paramd_connect(crowd->address, NULL, &client, &error), &error);
    struct worker *worker = worker_new(client, &workload);
    step_fn *step = crowd->only_pushes ? worker_push : step_in_two_calls;
    size_t batch = own * ID_BATCHES / crowd->size;
    while (sem_post(&crowd->resting) == 0 && sem_wait(&crowd->go[own]) == 0 && !crowd->leaving) {
        double longest = 0;
        for (; !crowd->stopping; crowd->steps++) {
            double start = clock_now();
            step(worker, batch++);
            longest = fmax(longest, clock_now() - start);
        }
        crowd->longest_steps[own] = longest;
    }
    paramd_close(client);
}
