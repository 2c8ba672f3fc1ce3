/* The five workloads, in f32 with the default locking. A step is what a worker does per batch. */
#include <stdio.h>

#include "proto/clock.h"
#include "tests/bench/samples.h"
#include "tests/bench/sections.h"
#include "tests/bench/worker.h"
#include "tests/support/cluster.h"

enum { WARM_UP_STEPS = 10, TIMED_SECONDS = 3 };

static const struct workload workloads[] = {
    /* name, variables, rows, width, ids, zipf, rule, options */
    {"sparse", 1, 1000000, 64, 4096, false, "lazy_adam", {{"lr", 0.001}}},
    {"ctr", 26, 100000, 16, 2048, true, "adagrad", {{"lr", 0.01}}},
    {"tiny", 1, 1000000, 16, 16, false, "sgd", {{"lr", 0.01}}},
    {"dense", 1, 4096, 1024, 0, false, "adam", {{"lr", 0.001}}},
    {"layers", 200, 64, 64, 0, false, "momentum", {{"lr", 0.01}, {"momentum", 0.9}}},
    {0},
};

static void time_steps(struct worker *worker, step_fn *step)
{
    for (size_t batch = 0; batch < WARM_UP_STEPS; batch++)
        step(worker, batch);
    struct samples samples = {0};
    double end = clock_now() + TIMED_SECONDS;
    for (double start; (start = clock_now()) < end;) {
        step(worker, samples.count);
        samples_add(&samples, clock_now() - start);
    }
    worker_check(worker, step);
    size_t steps = samples.count;
    struct summary summary = samples_finish(&samples);
    printf("%12.1f%11.1f%8zu", summary.median_us, summary.p99_us, steps);
}

void bench_workloads(void)
{
    struct test_cluster cluster;
    cluster_start(&cluster, 1, NULL);
    paramd_client *client = cluster_connect(&cluster, NULL);
    printf("%-10s%31s%31s\n", "", "pull, wait, push, wait", "push-then-pull in one call");
    printf("%-10s%12s%11s%8s%12s%11s%8s\n", "workload", "median us", "p99 us", "steps", "median us",
           "p99 us", "steps");
    for (const struct workload *workload = workloads; workload->name; workload++) {
        struct worker *worker = worker_new(client, workload);
        printf("%-10s", workload->name);
        time_steps(worker, step_in_two_calls);
        time_steps(worker, step_in_one_call);
        putchar('\n');
        worker_free(worker);
    }
    paramd_close(client);
    cluster_stop(&cluster);
}
