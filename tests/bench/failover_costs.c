/* What a standby costs while nothing fails: CPU, slow pushes as it is filled, and ordered locks. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/bench/crowd.h"
#include "tests/bench/failover.h"
#include "tests/bench/measure.h"
#include "tests/bench/workloads.h"

#define TURN_SECONDS 0.5

/* Figures from a cluster that changed meanwhile would not be of what they claim. */
static void check_undisturbed(struct managed *cluster, struct managed_state before)
{
    if (managed_settle(cluster, 0).term != before.term || managed_count_drops(cluster))
        die("the primary or the standby changed unasked. The logs are in %s", cluster->folder);
}

/* ---- CPU a step */

struct timed_shard {
    struct worker *worker;
    pid_t pid;
    size_t batch;
    struct samples cpu, wall; /* seconds a step, in each turn */
};

/* Gives the daemon's CPU seconds a step. */
static double take_turn(struct timed_shard *shard)
{
    size_t first = shard->batch;
    double cpu = cpu_seconds(shard->pid), start = clock_now();
    do
        step_in_two_calls(shard->worker, shard->batch++);
    while (clock_now() < start + TURN_SECONDS);
    double steps = (double)(shard->batch - first);
    cpu = (cpu_seconds(shard->pid) - cpu) / steps;
    samples_add(&shard->cpu, cpu);
    samples_add(&shard->wall, (clock_now() - start) / steps);
    return cpu;
}

static struct timed_shard warmed_up(paramd_client *client, pid_t pid,
                                    const struct workload *workload)
{
    struct timed_shard shard = {worker_new(client, workload), pid};
    worker_warm_up(shard.worker);
    return shard;
}

static void compare_cpu(const char *name, size_t rounds, double target_percent)
{
    struct workload workload = workload_named(name);
    struct test_cluster lone;
    struct managed managed;
    cluster_start(&lone, 1, NULL);
    managed_start(&managed, 2, 1);
    struct managed_state state = managed_settle(&managed, 0);
    paramd_client *client = cluster_connect(&lone, NULL);
    struct timed_shard plain = warmed_up(client, lone.pid[0], &workload);
    struct timed_shard primary = warmed_up(managed.client, state.primary->pid, &workload);

    struct samples ratios = {0};
    size_t first = primary.batch;
    double standby_cpu = cpu_seconds(state.standby->pid);
    for (size_t round = 0; round < rounds; round++) {
        double plain_cpu = take_turn(&plain);
        samples_add(&ratios, take_turn(&primary) / plain_cpu);
    }
    standby_cpu = (cpu_seconds(state.standby->pid) - standby_cpu) / (double)(primary.batch - first);
    check_undisturbed(&managed, state);
    worker_check(plain.worker, step_in_two_calls);
    failover_check(&managed, primary.worker);

    double extra_percent = 100 * (samples_median(&ratios) - 1);
    printf("%-8s%10.0f%10.0f%10.0f%10.0f%10.0f%+9.1f%%", name, 1e6 * samples_median(&plain.wall),
           1e6 * samples_median(&primary.wall), 1e6 * samples_median(&plain.cpu),
           1e6 * samples_median(&primary.cpu), 1e6 * standby_cpu, extra_percent);
    print_target(extra_percent, target_percent, "%");
    worker_free(plain.worker);
    worker_free(primary.worker);
    paramd_close(client);
    cluster_stop(&lone);
    managed_stop(&managed);
}

void failover_cpu(const struct failover_options *options)
{
    printf("%-8s%20s%30s\n", "", "a step's time, us", "a step's CPU, us");
    printf("%-8s%10s%10s%10s%10s%10s%10s\n", "workload", "static", "managed", "static", "primary",
           "standby", "extra");
    compare_cpu("sparse", options->rounds, 25);
    compare_cpu("dense", options->rounds, 35);
}

/* ---- Filling */

/* The shard holds `table`, and `pushed` too if that is another. */
static void time_fill(const struct workload *table, const struct workload *pushed)
{
    struct managed cluster;
    managed_start(&cluster, 1, 1);
    struct worker *ballast = pushed == table ? NULL : worker_new(cluster.client, table);
    struct worker *owner = worker_new(cluster.client, pushed);
    for (size_t batch = 0; batch < (pushed->ids ? ID_BATCHES : 1); batch++)
        worker_push(owner, batch);
    struct crowd *crowd = crowd_new(cluster.addresses, pushed, 1, true);
    crowd_steps_a_second(crowd, 1, 2 * TURN_SECONDS);
    double longest_before = crowd_longest_step(crowd);

    uint64_t pushes = crowd_steps(crowd);
    double start = clock_now();
    crowd_start(crowd, 1);
    managed_start_node(&cluster, &cluster.nodes[1]);
    struct managed_state state = managed_settle(&cluster, 0);
    double seconds = clock_now() - start;
    crowd_stop(crowd);
    double longest = crowd_longest_step(crowd);
    pushes = crowd_steps(crowd) - pushes;
    crowd_free(crowd, owner);
    check_undisturbed(&cluster, state);
    failover_check(&cluster, owner);

    struct paramd_cluster_status *status;
    struct paramd_error error;
    must(paramd_status(cluster.client, &status, &error), &error);
    printf("%-8s%.0f MiB in %.1f s, beside %" PRIu64
           " pushes; the longest before %.1f ms, meanwhile %.1f ms",
           pushed->name, (double)status->shards[0]->memory_bytes / (1 << 20), seconds, pushes,
           1e3 * longest_before, 1e3 * longest);
    print_target(1e3 * longest, 100, " ms");
    paramd_free(status);
    if (ballast)
        worker_free(ballast);
    worker_free(owner);
    managed_stop(&cluster);
}

void failover_fill(const struct failover_options *options)
{
    enum { ARRAYS = 3 }; /* the weights, and lazy_adam's two slots */
    struct workload table = workload_named("sparse"), dense = workload_named("dense");
    table.rows = (options->fill_mib << 20) / (ARRAYS * table.width * sizeof(float));
    time_fill(&table, &table);
    time_fill(&table, &dense);
}

/* ---- Hot rows */

/* The last takes no turns and no locks, so it shows how much of a standby's cost is the ordering.
 */
enum { RELEASE, RELEASE_AGAIN, STATIC, NO_STANDBY, ONE_STANDBY, UNORDERED, CONTENDERS };

struct contender {
    union {
        struct test_cluster lone; /* before NO_STANDBY */
        struct managed managed;
    };
    struct managed_state state;
    paramd_client *client;
    struct worker *owner;
    struct crowd *crowd;
    struct samples rates,
        ratios; /* in each round; the second is a step's time over the release's */
};

/* The path of the newest release's paramd, from malloc. */
static char *build_release(void)
{
    FILE *releases = fopen(relocated(SOURCE("tests/compat/releases")), "re");
    if (!releases)
        die("cannot read tests/compat/releases");
    char version[32] = "";
    for (char line[256]; fgets(line, sizeof line, releases);)
        if (line[0] != '#')
            sscanf(line, "%31s", version);
    fclose(releases);
    printf("the release is %s, which takes minutes to build the first time\n", version);
    struct process_output built =
        process_run((const char *[]){SOURCE("tests/compat/build_release.sh"), version, NULL});
    char *path;
    if (built.status != 0 ||
        asprintf(&path, "%.*s/paramd", (int)strcspn(built.out, "\n"), built.out) < 0)
        die("cannot build the release:\n%s", built.err);
    process_output_free(&built);
    return path;
}

static void contender_start(struct contender *contender, size_t kind, const char *release,
                            const struct workload *hot)
{
    const char *address;
    if (kind < NO_STANDBY) {
        cluster_plan(&contender->lone, 1, NULL);
        address = contender->lone.address[0];
        const char *program = kind == STATIC ? BUILT("paramd") : release;
        contender->lone.pid[0] =
            process_start((const char *[]){program, "--listen", address, NULL}, -1, -1);
        contender->client = cluster_connect(&contender->lone, NULL);
    } else {
        unsigned standbys = kind >= ONE_STANDBY;
        managed_start(&contender->managed, 1 + standbys, standbys);
        contender->state = managed_settle(&contender->managed, 0);
        address = contender->managed.addresses;
        contender->client = contender->managed.client;
    }
    contender->owner = worker_new(contender->client, hot);
    contender->crowd = crowd_new(address, hot, HOT_WORKERS, false);
}

static void contender_finish(struct contender *contender, size_t kind)
{
    crowd_free(contender->crowd, contender->owner);
    if (kind < NO_STANDBY) {
        worker_check(contender->owner, step_in_two_calls);
        worker_free(contender->owner);
        paramd_close(contender->client);
        cluster_stop(&contender->lone);
    } else {
        check_undisturbed(&contender->managed, contender->state);
        failover_check(&contender->managed, contender->owner);
        worker_free(contender->owner);
        managed_stop(&contender->managed);
    }
}

/* Gives the ratio, 1 or more, between the release's two runs. */
static double run_round(struct contender *contenders, size_t round)
{
    double rates[CONTENDERS];
    for (size_t turn = round; turn < round + CONTENDERS; turn++)
        rates[turn % CONTENDERS] =
            crowd_steps_a_second(contenders[turn % CONTENDERS].crowd, HOT_WORKERS, TURN_SECONDS);
    for (size_t kind = 0; kind < CONTENDERS; kind++) {
        samples_add(&contenders[kind].rates, rates[kind]);
        samples_add(&contenders[kind].ratios,
                    sqrt(rates[RELEASE] * rates[RELEASE_AGAIN]) / rates[kind]);
    }
    return fmax(rates[RELEASE] / rates[RELEASE_AGAIN], rates[RELEASE_AGAIN] / rates[RELEASE]);
}

/* All have today's library in their workers, so only the daemons differ. */
void failover_ordering(const struct failover_options *options)
{
    static const char *const names[] = {
        "the release",         "the release again",    "static",
        "managed, no standby", "managed, one standby", "the same, hogwild"};
    char *built = options->release ? NULL : build_release();
    struct workload hot = hot_workload("hot", PARAMD_MUTEX);
    struct workload unordered = hot_workload("hot", PARAMD_HOGWILD);
    struct contender *contenders = allocate(CONTENDERS, sizeof *contenders);
    for (size_t kind = 0; kind < CONTENDERS; kind++)
        contender_start(&contenders[kind], kind, built ? built : options->release,
                        kind == UNORDERED ? &unordered : &hot);
    struct samples spreads = {0};
    for (size_t round = 0; round < options->rounds; round++)
        samples_add(&spreads, run_round(contenders, round));
    for (size_t kind = 0; kind < CONTENDERS; kind++)
        contender_finish(&contenders[kind], kind);

    struct summary spread = samples_finish(&spreads);
    double noise_percent = round(1e3 * (spread.median_us / 1e6 - 1)) / 10;
    printf("the noise: the release's two runs differ by %.1f%% in the median round, and at most by "
           "%.1f%%\n",
           noise_percent, 100 * (spread.longest_us / 1e6 - 1));
    for (size_t kind = 0; kind < CONTENDERS; kind++) {
        double slower_percent = 100 * (samples_median(&contenders[kind].ratios) - 1);
        printf("%-22s%8.0f steps a second, %+6.1f%% in time", names[kind],
               samples_median(&contenders[kind].rates), slower_percent);
        if (kind < STATIC || kind == UNORDERED)
            putchar('\n');
        else
            print_target(slower_percent, noise_percent, "%");
    }
    free(contenders);
    free(built);
}
