/* How time and memory grow with the work, and a step's costs with the number of shards. */
#include <stdio.h>

#include "common/clock.h"
#include "tests/bench/measure.h"
#include "tests/bench/sections.h"
#include "tests/bench/workloads.h"
#include "tests/support/cluster.h"

enum { MEMORY_STEPS = 20 };

static const double MIB = 1 << 20;

/* Of a fresh daemon: how far its peak passes what it had when empty. */
static double grown_bytes(const struct workload *workload, double *empty_bytes)
{
    struct test_cluster cluster;
    cluster_start(&cluster, 1, NULL);
    paramd_client *client = cluster_connect(&cluster, NULL);
    *empty_bytes = memory_bytes(cluster.pid[0], "VmRSS:");
    struct worker *worker = worker_new(client, workload);
    for (size_t batch = 0; batch < MEMORY_STEPS; batch++)
        step_in_two_calls(worker, batch);
    double bytes = memory_bytes(cluster.pid[0], "VmHWM:") - *empty_bytes;
    worker_check(worker, step_in_two_calls);
    worker_free(worker);
    paramd_close(client);
    cluster_stop(&cluster);
    return bytes;
}

static void compare_tenfold(paramd_client *client, const char *what, struct workload base,
                            struct workload tenfold)
{
    tenfold.name = "tenfold";
    double us[2], empty;
    workloads_time_in_turns(client, (struct workload[]){base, tenfold}, us);
    double bytes[] = {grown_bytes(&base, &empty), grown_bytes(&tenfold, &empty)};
    double worst = us[1] / us[0] > bytes[1] / bytes[0] ? us[1] / us[0] : bytes[1] / bytes[0];
    printf("%-7s%-10s%8.0f ->%8.0f us,%5.1fx;%7.0f ->%6.0f MiB,%5.1fx", base.name, what, us[0],
           us[1], us[1] / us[0], bytes[0] / MIB, bytes[1] / MIB, bytes[1] / bytes[0]);
    print_target(worst, 10, "x");
}

void bench_scaling(void)
{
    struct test_cluster cluster;
    cluster_start(&cluster, 1, NULL);
    paramd_client *client = cluster_connect(&cluster, NULL);
    struct workload sparse = workload_named("sparse"), layers = workload_named("layers");
    struct workload rows = sparse, batch = sparse, variables = layers;
    rows.rows *= 10;
    batch.ids *= 10;
    variables.variables *= 10;
    compare_tenfold(client, "rows", sparse, rows);
    compare_tenfold(client, "batch", sparse, batch);
    compare_tenfold(client, "variables", layers, variables);
    paramd_close(client);
    cluster_stop(&cluster);

    struct workload model = {"model", 1, 4194304, 64, 4096, false, "adagrad", {{"lr", 0.01}}};
    double empty, grown = grown_bytes(&model, &empty);
    double over = 100 * ((empty + grown) / (2048 * MIB) - 1);
    printf("2 GiB of weights and slots: the daemon's peak is %.1f%% more", over);
    print_target(over, 5, "%");
}

struct costs {
    double requests, bytes, cpu_seconds;
};

static struct costs costs_so_far(const struct test_cluster *cluster, paramd_client *client)
{
    struct paramd_cluster_status *status;
    struct paramd_error error;
    must(paramd_status(client, &status, &error), &error);
    struct costs costs = {0};
    for (size_t i = 0; i < cluster->shard_count; i++) {
        const struct paramd_shard_status *shard = status->shards[i];
        must(shard->code, &error);
        costs.requests += (double)shard->requests;
        costs.bytes += (double)(shard->bytes_received + shard->bytes_sent);
        costs.cpu_seconds += cpu_seconds(cluster->pid[i]);
    }
    paramd_free(status);
    return costs;
}

/* Gives the shards' CPU seconds for a step. */
static double print_costs(const struct test_cluster *cluster, paramd_client *client,
                          const struct workload *workload)
{
    struct worker *worker = worker_new(client, workload);
    step_in_two_calls(worker, 0);
    struct costs before = costs_so_far(cluster, client);
    size_t steps = 0;
    double start = clock_now();
    while (clock_now() < start + 2)
        step_in_two_calls(worker, steps++);
    double seconds = clock_now() - start;
    struct costs after = costs_so_far(cluster, client);
    worker_check(worker, step_in_two_calls);
    worker_free(worker);
    double share = 1 / (double)steps;
    printf("%6zu  %-8s%10.1f%12.1f%14.3f%10.3f\n", cluster->shard_count, workload->name,
           (after.requests - before.requests) * share, (after.bytes - before.bytes) * share / 1024,
           (after.cpu_seconds - before.cpu_seconds) * share * 1e3, seconds * share * 1e3);
    return (after.cpu_seconds - before.cpu_seconds) * share;
}

void bench_shards(void)
{
    static const size_t counts[] = {1, 2, 4, 16};
    enum { COUNTS = sizeof counts / sizeof *counts };
    double sparse[COUNTS];
    puts("shards  workload  requests         KiB  shards' CPU ms   step ms");
    for (size_t i = 0; i < COUNTS; i++) {
        struct test_cluster cluster;
        cluster_start(&cluster, counts[i], (const char *[]){"--threads=1", NULL});
        paramd_client *client = cluster_connect(&cluster, NULL);
        sparse[i] = print_costs(&cluster, client, workloads);
        for (const struct workload *workload = workloads + 1; workload->name; workload++)
            print_costs(&cluster, client, workload);
        paramd_close(client);
        cluster_stop(&cluster);
    }
    printf("the shards' CPU for a sparse step, 16 over 1: %.2fx", sparse[COUNTS - 1] / sparse[0]);
    print_target(sparse[COUNTS - 1] / sparse[0], 2, "x");
}
