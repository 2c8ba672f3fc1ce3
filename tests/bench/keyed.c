/* A keyed variable on one shard: its steps beside a fixed-size one's, its growth and its memory. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/pages.h"
#include "tests/bench/measure.h"
#include "tests/bench/samples.h"
#include "tests/bench/sections.h"
#include "tests/bench/workloads.h"
#include "tests/support/cluster.h"

#define TARGET_RATIO 1.2
#define TARGET_NEW_RATIO 3
#define TARGET_PUSH_MS 20
#define TARGET_ROW_BYTES 32

/* ---- Steps */

enum { WARM_UP_STEPS = 32, TURN_STEPS = 32, TIMED_STEPS = 3 * ID_BATCHES };

static int64_t sequential_key(uint64_t row)
{
    return (int64_t)row;
}

static int64_t decimal_stride_key(uint64_t row)
{
    return (int64_t)(row * 1000);
}

static int64_t binary_stride_key(uint64_t row)
{
    return (int64_t)(row << 20);
}

/* The worst stride for a hash that multiplies by the golden ratio. */
static int64_t fibonacci_stride_key(uint64_t row)
{
    return (int64_t)(row * UINT64_C(2971215073));
}

static int64_t high_bits_key(uint64_t row)
{
    return (int64_t)(row << 44);
}

static const struct pattern {
    const char *name;
    key_fn *key;
} patterns[] = {
    {"sequential", sequential_key},          {"stride 1,000", decimal_stride_key},
    {"stride 2^20", binary_stride_key},      {"stride Fibonacci(47)", fibonacci_stride_key},
    {"only the top 20 bits", high_bits_key}, {0},
};

static struct worker *warm_worker(paramd_client *client, const struct workload *workload)
{
    struct worker *worker = worker_new(client, workload);
    for (size_t batch = 0; batch < WARM_UP_STEPS; batch++)
        step_in_two_calls(worker, batch);
    return worker;
}

static void take_turn(struct worker *worker, struct samples *samples)
{
    for (size_t i = 0; i < TURN_STEPS; i++) {
        double start = clock_now();
        step_in_two_calls(worker, samples->count);
        samples_add(samples, clock_now() - start);
    }
}

/* The two take turns, so that drift hits both. Returns the ratio, and leaves the line open. */
static double compare(const char *name, struct worker *worker, struct worker *baseline,
                      size_t steps)
{
    struct samples samples = {0};
    struct samples baseline_samples = {0};
    while (samples.count < steps) {
        take_turn(worker, &samples);
        take_turn(baseline, &baseline_samples);
    }
    worker_check(worker, step_in_two_calls);
    worker_check(baseline, step_in_two_calls);
    double median_us = samples_finish(&samples).median_us;
    double baseline_us = samples_finish(&baseline_samples).median_us;
    printf("%-28s%10.1f%12.1f%8.2fx", name, median_us, baseline_us, median_us / baseline_us);
    return median_us / baseline_us;
}

static void print_step_headings(const char *baseline)
{
    printf("%-28s%10s%12s%9s\n", "median sparse step", "keyed us", baseline, "ratio");
}

static void compare_with_fixed(paramd_client *client)
{
    struct workload fixed_workload = sparse_workload("fixed", NULL);
    struct workload keyed_workload = sparse_workload("keyed", random_key);
    struct worker *fixed = warm_worker(client, &fixed_workload);
    struct worker *keyed = warm_worker(client, &keyed_workload);
    print_step_headings("fixed us");
    print_target(compare("random keys that have rows", keyed, fixed, TIMED_STEPS), TARGET_RATIO,
                 "x");
    worker_renew_keys(keyed);
    print_target(compare("every key new", keyed, fixed, ID_BATCHES), TARGET_NEW_RATIO, "x");
    worker_free(keyed);
    worker_free(fixed);
}

static void compare_patterns(paramd_client *client)
{
    struct workload random_workload = sparse_workload("random", random_key);
    struct worker *baseline = warm_worker(client, &random_workload);
    print_step_headings("random us");
    for (const struct pattern *pattern = patterns; pattern->name; pattern++) {
        struct workload workload = sparse_workload(pattern->name, pattern->key);
        struct worker *worker = warm_worker(client, &workload);
        print_target(compare(pattern->name, worker, baseline, TIMED_STEPS), TARGET_RATIO, "x");
        worker_free(worker);
    }
    worker_free(baseline);
}

static void time_steps(void)
{
    struct test_cluster cluster;
    cluster_start(&cluster, 1, NULL);
    paramd_client *client = cluster_connect(&cluster, NULL);
    compare_with_fixed(client);
    putchar('\n');
    compare_patterns(client);
    paramd_close(client);
    cluster_stop(&cluster);
}

/* ---- Growth and memory */

enum {
    PUSHED_KEYS = 4096,
    PUSHES = (10000000 + PUSHED_KEYS - 1) / PUSHED_KEYS,
    KEYS = PUSHES * PUSHED_KEYS,
    WIDTH = 16,
    MODEL_ROW_BYTES = sizeof(float) * WIDTH * 2 /* the weights, and adagrad's one slot */
};

struct growth {
    struct test_cluster cluster;
    paramd_client *client;
    paramd_variable *table;
    double baseline_bytes;
    struct paramd_error error;
};

/* A daemon of its own, so that no memory that other work freed is there to be used again. */
static void growth_start(struct growth *growth)
{
    cluster_start(&growth->cluster, 1, NULL);
    growth->client = cluster_connect(&growth->cluster, NULL);
    growth->baseline_bytes = memory_bytes(growth->cluster.pid[0], "VmRSS:");
    struct paramd_definition definition = {
        .name = "table",
        .shape = (int64_t[]){PARAMD_KEYED, WIDTH},
        .rank = 2,
        .init = {PARAMD_INIT_NORMAL, .stddev = 0.01},
        .rule = "adagrad",
    };
    must(paramd_create(growth->client, &definition, &growth->table, &growth->error),
         &growth->error);
}

static struct summary push_every_key(struct growth *growth)
{
    size_t count = (size_t)PUSHED_KEYS * WIDTH;
    float *gradient = allocate(count, sizeof *gradient);
    fill_gradient(gradient, count);
    int64_t keys[PUSHED_KEYS];
    struct paramd_push_item item = {growth->table, paramd_ids64(keys, PUSHED_KEYS), gradient,
                                    count};
    struct samples samples = {0};
    for (uint64_t first = 0; first < KEYS; first += PUSHED_KEYS) {
        fill_keys(keys, PUSHED_KEYS, random_key, first);
        double start = clock_now();
        must(paramd_push(growth->client, &item, 1, &growth->error), &growth->error);
        samples_add(&samples, clock_now() - start);
    }
    free(gradient);
    check_key_count(growth->client, "table", KEYS);
    return samples_finish(&samples);
}

/* What the machine itself takes to give fresh pages for each push's weights and slot. */
static struct summary touch_fresh_memory(void)
{
    size_t push_bytes = sizeof(float) * WIDTH * PUSHED_KEYS;
    size_t bytes = PUSHES * push_bytes;
    char *weights = pages_allocate(bytes);
    char *slot = pages_allocate(bytes);
    if (!weights || !slot)
        die("out of memory");
    struct samples samples = {0};
    for (size_t done = 0; done < bytes; done += push_bytes) {
        double start = clock_now();
        memset(weights + done, 1, push_bytes);
        memset(slot + done, 1, push_bytes);
        samples_add(&samples, clock_now() - start);
    }
    pages_free(weights, bytes);
    pages_free(slot, bytes);
    return samples_finish(&samples);
}

static double extra_row_bytes(const struct growth *growth)
{
    double resident = memory_bytes(growth->cluster.pid[0], "VmRSS:");
    return (resident - growth->baseline_bytes) / KEYS - MODEL_ROW_BYTES;
}

static void follow_every_key(paramd_follower *follower)
{
    uint64_t rows = 0;
    const struct paramd_changes *changes;
    struct paramd_error error;
    do {
        must(paramd_follower_next(follower, &changes, &error), &error);
        rows += changes ? changes->id_count : 0;
    } while (changes);
    if (rows != KEYS)
        die("a round brought %" PRIu64 " rows for %d changed keys", rows, KEYS);
}

/* What a shard keeps for followers is not resident until the rows change, so they all do. */
static double extra_row_bytes_when_followed(struct growth *growth)
{
    struct paramd_follow_options options = {(const char *[]){"table"}, 1};
    paramd_follower *follower;
    must(paramd_follow(growth->client, &options, &follower, &growth->error), &growth->error);
    follow_every_key(follower);
    push_every_key(growth);
    follow_every_key(follower);
    double bytes = extra_row_bytes(growth);
    paramd_follower_close(follower);
    return bytes;
}

static void print_pushes(const char *name, struct summary pushes)
{
    printf("%-28s%10.2f%10.2f%12.2f", name, pushes.median_us / 1e3, pushes.p99_us / 1e3,
           pushes.longest_us / 1e3);
}

static void print_row_bytes(const char *name, double bytes)
{
    printf("%-28s%10.1f", name, bytes);
    print_target(bytes, TARGET_ROW_BYTES, "");
}

static void time_growth(void)
{
    struct growth growth;
    growth_start(&growth);
    struct summary growing = push_every_key(&growth);
    double grown_bytes = extra_row_bytes(&growth);

    printf("\nfrom 0 to %d keys x %d with adagrad, in %d pushes of %d\n", KEYS, WIDTH, PUSHES,
           PUSHED_KEYS);
    printf("%-28s%10s%10s%12s\n", "push", "median ms", "p99 ms", "longest ms");
    print_pushes("every key new", growing);
    print_target(growing.longest_us / 1e3, TARGET_PUSH_MS, " ms");
    print_pushes("floor: the same keys again", push_every_key(&growth));
    putchar('\n');
    print_pushes("floor: first touch alone", touch_fresh_memory());

    printf("\n\nresident bytes a row, beyond the %d of weights and slots\n", MODEL_ROW_BYTES);
    print_row_bytes("right after growing", grown_bytes);
    print_row_bytes("with a follower", extra_row_bytes_when_followed(&growth));
    paramd_close(growth.client);
    cluster_stop(&growth.cluster);
}

void bench_keyed(void)
{
    time_steps();
    time_growth();
}
