/* The five workloads, in f32 with the default locking. A step is what a worker does per batch. */
#include "tests/bench/workloads.h"

#include <stdio.h>
#include <string.h>

#include "common/clock.h"
#include "tests/bench/samples.h"
#include "tests/bench/sections.h"
#include "tests/support/cluster.h"

enum { WARM_UP_STEPS = 10, TIMED_SECONDS = 3, TURNS = 12 };

const struct workload workloads[] = {
    /* name, variables, rows, width, ids, zipf, rule, options */
    {"sparse", 1, 1000000, 64, 4096, false, "lazy_adam", {{"lr", 0.001}}},
    {"ctr", 26, 100000, 16, 2048, true, "adagrad", {{"lr", 0.01}}},
    {"tiny", 1, 1000000, 16, 16, false, "sgd", {{"lr", 0.01}}},
    {"dense", 1, 4096, 1024, 0, false, "adam", {{"lr", 0.001}}},
    {"layers", 200, 64, 64, 0, false, "momentum", {{"lr", 0.01}, {"momentum", 0.9}}},
    {0},
};

struct workload workload_named(const char *name)
{
    const struct workload *workload = workloads;
    while (workload[1].name && strcmp(workload->name, name) != 0)
        workload++;
    return *workload;
}

struct workload sparse_workload(const char *name, key_fn *key)
{
    struct workload workload = workloads[0];
    workload.name = name;
    workload.key = key;
    return workload;
}

struct workload hot_workload(const char *name, enum paramd_locking locking)
{
    return (struct workload){
        name, 1, 1000, 64, 512, true, "lazy_adam", {{"lr", 0.001}}, .locking = locking};
}

static void warm_up(struct worker *worker, step_fn *step)
{
    for (size_t batch = 0; batch < WARM_UP_STEPS; batch++)
        step(worker, batch);
}

static void add_steps(struct worker *worker, step_fn *step, double seconds, struct samples *samples)
{
    double end = clock_now() + seconds;
    for (double start; (start = clock_now()) < end;) {
        step(worker, samples->count);
        samples_add(samples, clock_now() - start);
    }
}

/* Returns the median. */
static double check_and_print(struct worker *worker, step_fn *step, struct samples *samples)
{
    worker_check(worker, step);
    size_t steps = samples->count;
    struct summary summary = samples_finish(samples);
    printf("%12.1f%11.1f%8zu", summary.median_us, summary.p99_us, steps);
    return summary.median_us;
}

static void print_headings(const char *left, const char *right, const char *more)
{
    printf("%-10s%31s%31s\n", "", left, right);
    printf("%-10s%12s%11s%8s%12s%11s%8s%s\n", "workload", "median us", "p99 us", "steps",
           "median us", "p99 us", "steps", more);
}

static void time_steps(struct worker *worker, step_fn *step)
{
    struct samples samples = {0};
    warm_up(worker, step);
    add_steps(worker, step, TIMED_SECONDS, &samples);
    check_and_print(worker, step, &samples);
}

void bench_workloads(void)
{
    struct test_cluster cluster;
    cluster_start(&cluster, 1, NULL);
    paramd_client *client = cluster_connect(&cluster, NULL);
    print_headings("pull, wait, push, wait", "push-then-pull in one call", "");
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

struct contender {
    struct test_cluster cluster;
    paramd_client *client;
    char name[32]; /* the shard's own word for what it runs on, so that no column can be mislabelled
                    */
};

static void contender_start(struct contender *contender, const char *device)
{
    cluster_start(&contender->cluster, 1, (const char *[]){"--device", device, NULL});
    contender->client = cluster_connect(&contender->cluster, NULL);
    struct paramd_cluster_status *status;
    struct paramd_error error;
    if (paramd_status(contender->client, &status, &error) != PARAMD_OK)
        die("%s: %s", device, error.message);
    snprintf(contender->name, sizeof contender->name, "%s shard",
             status->shards[0]->instruction_set);
    paramd_free(status);
}

/* The two take turns, so that drift hits both. */
static void take_turns(struct worker *workers[2], struct samples samples[2])
{
    for (size_t i = 0; i < 2; i++)
        warm_up(workers[i], step_in_two_calls);
    for (size_t turn = 0; turn < TURNS; turn++)
        for (size_t i = 0; i < 2; i++)
            add_steps(workers[i], step_in_two_calls, (double)TIMED_SECONDS / TURNS, &samples[i]);
}

void workloads_time_in_turns(paramd_client *client, const struct workload pair[2],
                             double median_us[2])
{
    struct worker *workers[] = {worker_new(client, &pair[0]), worker_new(client, &pair[1])};
    struct samples samples[2] = {0};
    take_turns(workers, samples);
    for (size_t i = 0; i < 2; i++) {
        worker_check(workers[i], step_in_two_calls);
        worker_free(workers[i]);
        median_us[i] = samples_finish(&samples[i]).median_us;
    }
}

static void compare_on(const struct workload *workload, const struct contender contenders[2])
{
    struct worker *workers[] = {worker_new(contenders[0].client, workload),
                                worker_new(contenders[1].client, workload)};
    struct samples samples[2] = {0};
    double median_us[2];
    take_turns(workers, samples);
    printf("%-10s", workload->name);
    for (size_t i = 0; i < 2; i++) {
        median_us[i] = check_and_print(workers[i], step_in_two_calls, &samples[i]);
        worker_free(workers[i]);
    }
    printf("%9.2fx\n", median_us[1] / median_us[0]);
}

void bench_compare(const char *device)
{
    struct contender contenders[2];
    contender_start(&contenders[0], device);
    contender_start(&contenders[1], "cpu");
    print_headings(contenders[0].name, contenders[1].name, "  speed-up");
    for (const struct workload *workload = workloads; workload->name; workload++)
        compare_on(workload, contenders);
    for (size_t i = 0; i < 2; i++) {
        paramd_close(contenders[i].client);
        cluster_stop(&contenders[i].cluster);
    }
}
