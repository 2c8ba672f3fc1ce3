/* What workers cost each other: in locks, in numbers, and by one's large push. */
#include <math.h>
#include <stdio.h>

#include "common/clock.h"
#include "tests/bench/crowd.h"
#include "tests/bench/measure.h"
#include "tests/bench/sections.h"
#include "tests/bench/workloads.h"
#include "tests/support/cluster.h"

enum { ROUNDS = 5, MOST_WORKERS = 64, LARGE_PUSHES = 10 };

static const char *const lockings[] = {"mutex", "lock_free", "hogwild"};

static void compare_alone(paramd_client *client, const char *name)
{
    struct workload pair[] = {workload_named(name), workload_named(name)};
    pair[1].name = "hogwild";
    pair[1].locking = PARAMD_HOGWILD;
    double median_us[2];
    workloads_time_in_turns(client, pair, median_us);
    printf("%-8smutex %.1f us, hogwild %.1f us: %+.1f%%", name, median_us[0], median_us[1],
           100 * (median_us[0] / median_us[1] - 1));
    print_target(100 * (median_us[0] / median_us[1] - 1), 10, "%");
}

static void compare_on_hot_rows(const struct test_cluster *cluster, paramd_client *client)
{
    struct workload hot[3];
    struct worker *owners[3];
    struct crowd *crowds[3];
    struct samples rates[3] = {0};
    for (enum paramd_locking mode = 0; mode < 3; mode++) {
        hot[mode] = hot_workload(lockings[mode], mode);
        owners[mode] = worker_new(client, &hot[mode]);
        crowds[mode] = crowd_new(cluster->address[0], &hot[mode], HOT_WORKERS, false);
    }
    for (size_t turn = 0; turn < 3 * (size_t)ROUNDS; turn++)
        samples_add(&rates[turn % 3], 1 / crowd_steps_a_second(crowds[turn % 3], HOT_WORKERS, 0.5));
    printf("%d workers on 512 Zipf ids of 1,000 rows x 64, in steps a second:", HOT_WORKERS);
    for (size_t mode = 0; mode < 3; mode++) {
        crowd_free(crowds[mode], owners[mode]);
        worker_check(owners[mode], step_in_two_calls);
        worker_free(owners[mode]);
        printf(" %s %.0f", lockings[mode], 1e6 / samples_finish(&rates[mode]).median_us);
    }
    putchar('\n');
}

void bench_locking(void)
{
    struct test_cluster cluster;
    cluster_start(&cluster, 1, NULL);
    paramd_client *client = cluster_connect(&cluster, NULL);
    for (const struct workload *workload = workloads; workload->name; workload++)
        compare_alone(client, workload->name);
    compare_on_hot_rows(&cluster, client);
    paramd_close(client);
    cluster_stop(&cluster);
}

static void compare_counts(const struct test_cluster *cluster, paramd_client *client,
                           const char *name)
{
    enum { COUNTS = 7 };
    _Static_assert(1 << (COUNTS - 1) == MOST_WORKERS, "the counts double up to the most");
    struct workload workload = workload_named(name);
    struct worker *owner = worker_new(client, &workload);
    struct crowd *crowd = crowd_new(cluster->address[0], &workload, MOST_WORKERS, false);
    struct samples seconds[COUNTS] = {0};
    for (size_t turn = 0; turn < (size_t)ROUNDS * COUNTS; turn++)
        samples_add(&seconds[turn % COUNTS],
                    1 / crowd_steps_a_second(crowd, 1U << turn % COUNTS, 0.5));
    crowd_free(crowd, owner);
    worker_check(owner, step_in_two_calls);
    worker_free(owner);

    double best = 0, rate = 0;
    printf("%-8s", name);
    for (size_t i = 0; i < COUNTS; i++) {
        rate = 1e6 / samples_finish(&seconds[i]).median_us;
        best = fmax(best, rate);
        printf("%8.0f", rate);
    }
    printf("   64 lose %.0f%%", 100 * (1 - rate / best));
    print_target(100 * (1 - rate / best), 10, "%");
}

static void time_pull(struct worker *worker, struct samples *samples)
{
    double start = clock_now();
    worker_pull(worker, samples->count);
    samples_add(samples, clock_now() - start);
}

static void time_small_pulls(const struct test_cluster *cluster, paramd_client *client)
{
    struct workload tiny = workload_named("tiny");
    struct workload large = {"large", 1, 65536, 1024, 0, false, "adam", {{"lr", 0.001}}};
    struct worker *puller = worker_new(client, &tiny), *owner = worker_new(client, &large);
    struct crowd *pusher = crowd_new(cluster->address[0], &large, 1, true);
    struct samples alone = {0}, beside = {0};
    for (double end = clock_now() + 1; clock_now() < end;)
        time_pull(puller, &alone);
    crowd_start(pusher, 1);
    for (double end = clock_now() + 60; crowd_steps(pusher) < LARGE_PUSHES && clock_now() < end;)
        time_pull(puller, &beside);
    crowd_stop(pusher);
    crowd_free(pusher, owner);
    worker_check(owner, step_in_two_calls);
    worker_free(owner);
    worker_free(puller);
    struct summary quiet = samples_finish(&alone), busy = samples_finish(&beside);
    printf(
        "a pull of 16 rows: median %.0f us, p99 %.0f us; beside pushes of 256 MiB: median %.0f us, "
        "p99 %.0f us, longest %.0f us\n",
        quiet.median_us, quiet.p99_us, busy.median_us, busy.p99_us, busy.longest_us);
}

void bench_crowds(void)
{
    struct test_cluster cluster;
    cluster_start(&cluster, 1, NULL);
    paramd_client *client = cluster_connect(&cluster, NULL);
    puts("steps a second of 1, 2, 4, 8, 16, 32 and 64 workers together");
    compare_counts(&cluster, client, "sparse");
    compare_counts(&cluster, client, "tiny");
    time_small_pulls(&cluster, client);
    paramd_close(client);
    cluster_stop(&cluster);
}
