/* How long workers wait when a shard changes its primary, and whether it does so without need. */
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/bench/crowd.h"
#include "tests/bench/failover.h"
#include "tests/bench/measure.h"
#include "tests/bench/workloads.h"

enum { PAUSED_WORKERS = 2, BUSY_WORKERS = 4, QUIET_SECONDS = 1, MARGIN_MICROSECONDS = 250000 };

/* A primary, a standby and a spare, and workers that know all three. */
struct training {
    struct managed cluster;
    struct workload workload;
    struct worker *owner;
    struct crowd *crowd;
};

static struct managed_state training_start(struct training *training, const char *workload,
                                           size_t workers)
{
    managed_start(&training->cluster, ONE_SHARD_NODES, 1);
    training->workload = workload_named(workload);
    training->owner = worker_new(training->cluster.client, &training->workload);
    training->crowd = crowd_new(training->cluster.addresses, &training->workload, workers, false);
    return managed_settle(&training->cluster, 0);
}

static void training_finish(struct training *training)
{
    crowd_free(training->crowd, training->owner);
    failover_check(&training->cluster, training->owner);
    worker_free(training->owner);
    managed_stop(&training->cluster);
}

typedef void fault_fn(struct managed *cluster, struct managed_node *primary);

static void kill_primary(struct managed *cluster, struct managed_node *primary)
{
    (void)cluster;
    managed_signal(primary, SIGKILL);
}

static void freeze_primary(struct managed *cluster, struct managed_node *primary)
{
    (void)cluster;
    managed_signal(primary, SIGSTOP);
}

static void switch_over(struct managed *cluster, struct managed_node *primary)
{
    (void)primary;
    managed_command(cluster, "switchover", "0");
}

/* The primary goes first, and the others follow in whatever roles they have by then. */
static void restart_all(struct managed *cluster, struct managed_node *primary)
{
    size_t first = (size_t)(primary - cluster->nodes);
    for (size_t i = first; i < first + ONE_SHARD_NODES; i++) {
        struct managed_node *node = &cluster->nodes[i % ONE_SHARD_NODES];
        managed_signal(node, SIGTERM);
        managed_start_node(cluster, node);
        managed_settle(cluster, 0);
    }
}

static void revive(struct managed *cluster, struct managed_node *node)
{
    if (!node->pid)
        managed_start_node(cluster, node);
    else if (node->is_frozen)
        managed_signal(node, SIGCONT);
}

/* A pause is the longest step of any worker, from before the fault until the cluster is whole. */
static void time_pauses(fault_fn *fault, size_t count, double target_ms)
{
    struct training training;
    struct managed *cluster = &training.cluster;
    struct managed_state state = training_start(&training, "tiny", PAUSED_WORKERS);
    struct samples pauses = {0};
    /* The first run is a warm-up, in which the standby may still be making the variable. */
    for (size_t run = 0; run < 2; run++)
        crowd_steps_a_second(training.crowd, PAUSED_WORKERS, QUIET_SECONDS);
    printf("the longest step in ms, with no fault: %.0f; with each:",
           1e3 * crowd_longest_step(training.crowd));
    for (size_t i = 0; i < count; i++) {
        crowd_start(training.crowd, PAUSED_WORKERS);
        /* The faults fall at different points between two heartbeats. */
        usleep((useconds_t)(MARGIN_MICROSECONDS + MARGIN_MICROSECONDS * i / count));
        fault(cluster, state.primary);
        managed_settle(cluster, state.term);
        usleep(MARGIN_MICROSECONDS);
        /* Each worker ends its step first, so the old primary's return cannot shorten a pause. */
        crowd_stop(training.crowd);
        double pause = crowd_longest_step(training.crowd);
        samples_add(&pauses, pause);
        printf(" %.0f", 1e3 * pause);
        fflush(stdout);
        revive(cluster, state.primary);
        state = managed_settle(cluster, state.term);
    }
    putchar('\n');
    uint64_t pushes = crowd_steps(training.crowd);
    training_finish(&training);
    struct summary summary = samples_finish(&pauses);
    printf("%" PRIu64 " pushes counted once, %" PRIu64
           " failovers; median %.0f ms, worst of %zu %.0f ms",
           pushes, state.failovers, summary.median_us / 1e3, count, summary.longest_us / 1e3);
    print_target(summary.longest_us / 1e3, target_ms, " ms");
}

void failover_kill(const struct failover_options *options)
{
    time_pauses(kill_primary, options->faults, 2000);
}

void failover_freeze(const struct failover_options *options)
{
    time_pauses(freeze_primary, options->faults, 2000);
}

void failover_switchover(const struct failover_options *options)
{
    time_pauses(switch_over, options->faults, 200);
}

void failover_restart(const struct failover_options *options)
{
    time_pauses(restart_all, options->faults, 200);
}

static void *spin(void *deadline)
{
    while (clock_now() < *(const double *)deadline) {
    }
    return NULL;
}

static void spin_on_all_cores(size_t cores, size_t seconds)
{
    double deadline = clock_now() + (double)seconds;
    pthread_t *threads = allocate(cores, sizeof *threads);
    for (size_t i = 0; i < cores; i++)
        if (pthread_create(&threads[i], NULL, spin, &deadline) != 0)
            die("cannot start a thread");
    for (size_t i = 0; i < cores; i++)
        pthread_join(threads[i], NULL);
    free(threads);
}

/* A count of none means nothing unless a real fault is counted. */
static void check_counting(struct managed *cluster, struct managed_state state)
{
    size_t drops = managed_count_drops(cluster);
    struct managed_node *dropped = state.standby;
    managed_signal(dropped, SIGKILL);
    state = managed_settle(cluster, 0);
    managed_start_node(cluster, dropped);
    managed_signal(state.primary, SIGKILL);
    if (managed_count_drops(cluster) == drops ||
        managed_settle(cluster, state.term).failovers == state.failovers)
        die("a real drop or failover was not counted. The logs are in %s", cluster->folder);
}

void failover_saturated(const struct failover_options *options)
{
    struct training training;
    struct managed *cluster = &training.cluster;
    struct managed_state before = training_start(&training, "sparse", BUSY_WORKERS);
    size_t cores = (size_t)sysconf(_SC_NPROCESSORS_ONLN);
    size_t earlier_drops = managed_count_drops(cluster);
    crowd_start(training.crowd, BUSY_WORKERS);
    spin_on_all_cores(cores, options->seconds);
    crowd_stop(training.crowd);
    struct managed_state after = managed_settle(cluster, 0);
    size_t drops = managed_count_drops(cluster) - earlier_drops;
    uint64_t failovers = after.failovers - before.failovers;
    printf("%zu s of %d sparse workers and %zu busy loops: %" PRIu64
           " steps, the longest %.0f ms\n",
           options->seconds, BUSY_WORKERS, cores, crowd_steps(training.crowd),
           1e3 * crowd_longest_step(training.crowd));
    check_counting(cluster, after);
    training_finish(&training);
    printf("needless failovers: %" PRIu64, failovers);
    print_target((double)failovers, 0, "");
    printf("needless drops of a standby: %zu", drops);
    print_target((double)drops, 0, "");
}
