/* A replica in another process, while one worker runs the `sparse` workload on one shard. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/bench/measure.h"
#include "tests/bench/sections.h"
#include "tests/bench/serving.h"
#include "tests/bench/workloads.h"
#include "tests/support/cluster.h"

#define TARGET_SLOWDOWN_PERCENT 10
#define TARGET_LAG_MS 250

/* Each turn begins with a few rounds that are not timed, so that the follower is in its stride. */
#define LEAD_IN_SECONDS 0.3
#define TURN_SECONDS 1.0

enum { TURNS = 6 };

struct trainer {
    struct worker *worker;
    size_t steps;
};

struct run {
    struct test_cluster cluster;
    struct serving serving;
    struct trainer followed;
    struct trainer alone; /* another variable, since one that was ever followed goes on paying */
};

/* In seconds. */
struct cost {
    double wall;
    double worker_cpu;
    double daemon_cpu;
    double follower_cpu;
    size_t steps;
};

static void take_step(struct trainer *trainer)
{
    step_in_two_calls(trainer->worker, trainer->steps++);
}

static void train_for(struct trainer *trainer, double seconds)
{
    for (double end = clock_now() + seconds; clock_now() < end;)
        take_step(trainer);
}

static struct cost cost_so_far(const struct run *run, const struct trainer *trainer)
{
    return (struct cost){clock_now(), cpu_seconds(getpid()), cpu_seconds(run->cluster.pid[0]),
                         cpu_seconds(run->serving.pid), trainer->steps};
}

static void take_turn(const struct run *run, struct trainer *trainer, struct cost *total)
{
    train_for(trainer, LEAD_IN_SECONDS);
    struct cost before = cost_so_far(run, trainer);
    train_for(trainer, TURN_SECONDS);
    struct cost after = cost_so_far(run, trainer);
    total->wall += after.wall - before.wall;
    total->worker_cpu += after.worker_cpu - before.worker_cpu;
    total->daemon_cpu += after.daemon_cpu - before.daemon_cpu;
    total->follower_cpu += after.follower_cpu - before.follower_cpu;
    total->steps += after.steps - before.steps;
}

/* Means, because a median would hide the steps that a round holds up. */
static struct cost cost_of_a_step(struct cost total)
{
    double steps = (double)total.steps;
    return (struct cost){total.wall / steps, total.worker_cpu / steps, total.daemon_cpu / steps,
                         total.follower_cpu / steps, 1};
}

static void print_cost(const char *name, struct cost step)
{
    printf("%-28s%10.1f%12.1f%12.1f%14.1f\n", name, 1e6 * step.wall, 1e6 * step.worker_cpu,
           1e6 * step.daemon_cpu, 1e6 * step.follower_cpu);
}

/*
 * The net slowdown takes all of the follower's CPU time off the step, as if training had waited for
 * all of it. Where that ran on a spare core, it takes off too much, and can be negative. So the
 * daemon's extra work is shown too: the slowdown if training waited for all of that.
 */
static void print_slowdown(struct cost with, struct cost without)
{
    double raw = 100 * (with.wall / without.wall - 1);
    double net = 100 * ((with.wall - with.follower_cpu) / without.wall - 1);
    double daemon = 100 * (with.daemon_cpu - without.daemon_cpu) / without.wall;
    printf("%-38s%7.1f%%\n", "slowdown, raw", raw);
    printf("%-38s%7.1f%%", "slowdown, net of the follower's CPU", net);
    print_target(net, TARGET_SLOWDOWN_PERCENT, "%");
    printf("%-38s%7.1f%%\n", "the daemon's extra CPU / elapsed", daemon);
}

/* The two take turns, so that drift hits both. The follower is stopped during the other's. */
static void time_cost(struct run *run)
{
    struct cost with = {0};
    struct cost without = {0};
    for (size_t turn = 0; turn < TURNS; turn++) {
        kill(run->serving.pid, SIGSTOP);
        take_turn(run, &run->alone, &without);
        kill(run->serving.pid, SIGCONT);
        take_turn(run, &run->followed, &with);
    }
    printf("%-28s%10s%12s%12s%14s\n", "mean step, us", "elapsed", "worker CPU", "daemon CPU",
           "follower CPU");
    print_cost("never followed", cost_of_a_step(without));
    print_cost("followed", cost_of_a_step(with));
    print_slowdown(cost_of_a_step(with), cost_of_a_step(without));
}

static struct serving_result train_during(struct run *run, enum serving_task task)
{
    int64_t marker_id = worker_spare_id(run->followed.worker);
    train_for(&run->followed, LEAD_IN_SECONDS);
    serving_ask(run->serving, task, marker_id);
    while (!serving_is_done(run->serving))
        take_step(&run->followed);
    return serving_wait(run->serving);
}

static struct serving_result rest_during(struct run *run, enum serving_task task)
{
    serving_ask(run->serving, task, 0);
    return serving_wait(run->serving);
}

static void print_behind(const char *name, struct summary behind)
{
    printf("%-28s%10.1f%12.1f", name, behind.median_us / 1e3, behind.longest_us / 1e3);
    print_target(behind.longest_us / 1e3, TARGET_LAG_MS, " ms");
}

static void time_lag(struct run *run)
{
    struct serving_result result = train_during(run, SERVING_TIME_LAG);
    printf("behind, at %4.1f rounds/s    %10s%12s\n", result.rounds_a_second, "median ms",
           "worst ms");
    print_behind("from a write to a lookup", result.lag);
    print_behind("the age that it reports", result.age);
}

static void print_lookups(const char *name, struct serving_result result)
{
    printf("%-28s%10.2f%12.2f\n", name, result.batched_rows_a_second / 1e6,
           result.single_rows_a_second / 1e6);
}

static void time_lookups_and_check(struct run *run)
{
    printf("%-28s%10s%12s\n", "lookups, million rows/s", "batched", "one by one");
    print_lookups("during training", train_during(run, SERVING_TIME_LOOKUPS));
    rest_during(run, SERVING_CHECK);
    print_lookups("at rest", rest_during(run, SERVING_TIME_LOOKUPS));
}

static void follow(const char *kind, key_fn *key)
{
    struct workload followed = sparse_workload("followed", key);
    struct workload alone = sparse_workload("alone", key);
    struct run run = {0};
    cluster_start(&run.cluster, 1, NULL);
    paramd_client *client = cluster_connect(&run.cluster, NULL);
    run.followed.worker = worker_new(client, &followed);
    run.alone.worker = worker_new(client, &alone);
    run.serving =
        serving_start(run.cluster.address[0], worker_variable_name(run.followed.worker, 0));

    printf("sparse on a %s variable, followed every %d ms\n", kind, SERVING_INTERVAL_MS);
    time_cost(&run);
    time_lag(&run);
    time_lookups_and_check(&run);

    serving_stop(run.serving);
    worker_check(run.followed.worker, step_in_two_calls);
    worker_check(run.alone.worker, step_in_two_calls);
    worker_free(run.followed.worker);
    worker_free(run.alone.worker);
    paramd_close(client);
    cluster_stop(&run.cluster);
}

void bench_following(void)
{
    follow("fixed-size", NULL);
    putchar('\n');
    follow("keyed", random_key);
}
