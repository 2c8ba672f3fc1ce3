/* The section `moves`: a cluster with a large table goes from 2 shards to 3 and back. */
#include <err.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/bench/ballast.h"
#include "tests/bench/crowd.h"
#include "tests/bench/flags.h"
#include "tests/bench/loopback.h"
#include "tests/bench/measure.h"
#include "tests/bench/moves_afterwards.h"
#include "tests/bench/sections.h"
#include "tests/bench/workloads.h"

#define MIB 1048576.0

enum { FEW_SHARDS = 2, MANY_SHARDS = 3, SIZE_RATIO = 10, MARGIN_MICROSECONDS = 250000 };
enum direction { GROW, SHRINK, DIRECTIONS };
enum load { AT_REST, SPARSE, DENSE, LOADS };

static const char *const direction_names[] = {"2 to 3", "3 to 2"};
static const char *const load_names[] = {"at rest", "sparse", "dense"};
static const unsigned shards_after[] = {MANY_SHARDS, FEW_SHARDS};

struct options {
    size_t mib, trips, rounds;
    bool has_standbys, is_keyed;
};

/* Of all the moves in one direction, under one load. */
struct series {
    struct samples seconds, switch_seconds, longest_steps;
    double most_wire_bytes;
    struct afterwards afterwards;
};

/* One size of table. */
struct trial {
    const struct options *options;
    size_t rounds; /* for the steps afterwards; 0 for none */
    struct managed cluster;
    struct ballast *ballast;
    double mib, least_bytes, pull_rate;
    struct series series[LOADS][DIRECTIONS];
};

/* What runs beside the moves. All is NULL at rest. */
struct training {
    struct workload workload;
    struct worker *owner;
    struct crowd *crowd;
};

/* ---- One move */

struct move {
    double start, seconds, wire_bytes;
    double switch_seconds; /* until it was first seen to have switched; 0 before that */
    unsigned attempts;
    double resident_before, resident_after; /* of the sources' primaries together */
};

static void note_progress(void *context, const struct paramd_move *seen)
{
    struct move *move = context;
    move->attempts = seen->attempts > move->attempts ? seen->attempts : move->attempts;
    if (move->switch_seconds == 0 && strcmp(seen->phase, "tidying") == 0)
        move->switch_seconds = clock_now() - move->start;
}

static double resident_bytes(const pid_t *pids)
{
    double bytes = 0;
    for (; *pids; pids++)
        bytes += memory_bytes(*pids, "VmRSS:");
    return bytes;
}

/* It lasts until the cluster is settled, so until the memory has been given back. */
static struct move make_move(struct managed *cluster, enum direction direction)
{
    pid_t sources[MANY_SHARDS] = {0};
    unsigned shards = shards_after[direction], first = direction == GROW ? 0 : FEW_SHARDS;
    for (unsigned shard = first; shard < shards_after[!direction]; shard++)
        sources[shard - first] = managed_primary(cluster, shard)->pid;
    struct move move = {.attempts = 1, .resident_before = resident_bytes(sources)};
    struct paramd_manage_options options = {
        .timeout = 600, .progress_context = &move, .moving = note_progress};
    struct paramd_error error;
    double wire_bytes = loopback_bytes();
    move.start = clock_now();
    if (paramd_scale(cluster->client, &(struct paramd_cluster_size){shards}, &options, &error))
        die("cannot scale: %s. The logs are in %s", error.message, cluster->folder);
    move.seconds = clock_now() - move.start;
    if (move.switch_seconds == 0)
        move.switch_seconds = move.seconds;
    move.wire_bytes = loopback_bytes() - wire_bytes;
    move.resident_after = resident_bytes(sources);

    struct paramd_cluster_status *status;
    must(paramd_status(cluster->client, &status, &error), &error);
    if (status->shard_count != shards)
        die("the cluster has %zu shards, and not %u", status->shard_count, shards);
    paramd_free(status);
    return move;
}

static void time_move(struct trial *trial, enum load load, enum direction direction,
                      struct crowd *crowd)
{
    struct series *series = &trial->series[load][direction];
    if (crowd) {
        crowd_start(crowd, 1);
        usleep(MARGIN_MICROSECONDS);
    }
    struct move move = make_move(&trial->cluster, direction);
    samples_add(&series->seconds, move.seconds);
    samples_add(&series->switch_seconds, move.switch_seconds);
    series->most_wire_bytes = fmax(series->most_wire_bytes, move.wire_bytes);
    printf("%-9s%-8s%10.2f%9.2f%10u%10.0f%8.0f", load_names[load], direction_names[direction],
           move.switch_seconds, move.seconds, move.attempts, move.resident_before / MIB,
           move.resident_after / MIB);
    if (crowd) {
        usleep(MARGIN_MICROSECONDS);
        crowd_stop(crowd);
        samples_add(&series->longest_steps, crowd_longest_step(crowd));
        printf("%18.1f", 1e3 * crowd_longest_step(crowd));
    }
    putchar('\n');
}

/* ---- All moves of one table */

static void training_start(struct training *training, struct managed *cluster, const char *name)
{
    training->workload = workload_named(name);
    training->owner = worker_new(cluster->client, &training->workload);
    worker_warm_up(training->owner);
    training->crowd = crowd_new(cluster->addresses, &training->workload, 1, false);
    for (size_t run = 0; run < 2; run++) /* the first is a warm-up */
        crowd_steps_a_second(training->crowd, 1, 0.8);
    printf("%-9s%-8s%19.2f%46.1f\n", name, "no move", 1.0,
           1e3 * crowd_longest_step(training->crowd));
}

static void training_finish(struct training *training)
{
    crowd_free(training->crowd, training->owner);
    worker_check(training->owner, step_in_two_calls);
    worker_free(training->owner);
}

static void time_load(struct trial *trial, enum load load)
{
    struct training training = {0};
    if (load != AT_REST)
        training_start(&training, &trial->cluster, load_names[load]);
    for (size_t trips_left = trial->options->trips; trips_left--;) {
        for (enum direction direction = GROW; direction < DIRECTIONS; direction++) {
            time_move(trial, load, direction, training.crowd);
            if (trips_left)
                continue;
            ballast_check(trial->ballast);
            if (training.owner && trial->rounds)
                trial->series[load][direction].afterwards =
                    time_afterwards(&trial->cluster, shards_after[direction], training.owner,
                                    &training.workload, trial->rounds);
        }
    }
    if (training.owner)
        training_finish(&training);
}

static void run_trial(struct trial *trial)
{
    unsigned standbys = trial->options->has_standbys, copies = 1 + standbys;
    struct managed *cluster = &trial->cluster;
    printf("\nwith a table of %.0f MiB\n%36s%28s\n", trial->mib, "seconds until",
           "sources' RSS, MiB");
    printf("%27s%9s%10s%10s%8s%18s\n", "switched", "settled", "attempts", "before", "after",
           "longest step, ms");
    managed_start_shards(cluster, (size_t)MANY_SHARDS * copies, FEW_SHARDS, standbys);
    trial->ballast = ballast_new(cluster->client, trial->mib * MIB,
                                 trial->options->is_keyed ? random_key : NULL);
    trial->least_bytes = ballast_bytes(trial->ballast) / MANY_SHARDS;
    trial->pull_rate = ballast_pull_rate(trial->ballast);
    for (enum load load = AT_REST; load < LOADS; load++)
        time_load(trial, load);
    if (standbys)
        managed_command(cluster, "compare", NULL);
    ballast_free(trial->ballast);
    managed_stop(cluster);
}

/* ---- The targets */

struct figures {
    double seconds, switch_seconds; /* medians */
    struct summary longest_step;
};

typedef struct figures figure_table[LOADS][DIRECTIONS];

static void summarize(struct trial *trial, figure_table table)
{
    for (enum load load = AT_REST; load < LOADS; load++) {
        for (enum direction direction = GROW; direction < DIRECTIONS; direction++) {
            struct series *series = &trial->series[load][direction];
            table[load][direction].seconds = samples_median(&series->seconds);
            table[load][direction].switch_seconds = samples_median(&series->switch_seconds);
            if (load != AT_REST)
                table[load][direction].longest_step = samples_finish(&series->longest_steps);
        }
    }
}

/* What one line of the report is about. */
struct row {
    const struct trial *trial; /* the large one */
    const struct series *series;
    struct figures large, small;
};

static void print_longest_step(const struct row *row)
{
    printf("%.0f ms", row->large.longest_step.longest_us / 1e3);
    print_target(row->large.longest_step.longest_us / 1e3, 300, " ms");
}

/* The rows must also reach each standby of the shard that gains them. */
static void print_bytes(const struct row *row)
{
    double least = row->trial->least_bytes * (1 + row->trial->cluster.standbys);
    double bytes = row->series->most_wire_bytes;
    printf("%.0f MiB for %.0f MiB: %.3fx", bytes / MIB, least / MIB, bytes / least);
    print_target(bytes / least, 1.1, "x");
}

static void print_rate(const struct row *row, double seconds)
{
    double rate = row->trial->least_bytes / seconds;
    double percent = 100 * rate / row->trial->pull_rate;
    printf("%.0f MiB/s beside %.0f MiB/s: %.0f%%   target 50%% or more: %s\n", rate / MIB,
           row->trial->pull_rate / MIB, percent, percent >= 50 ? "met" : "MISSED");
}

static void print_rate_to_switch(const struct row *row)
{
    print_rate(row, row->large.switch_seconds);
}

static void print_rate_to_end(const struct row *row)
{
    print_rate(row, row->large.seconds);
}

static void print_afterwards(const struct row *row)
{
    const struct afterwards *step = &row->series->afterwards;
    printf("%.0f us beside %.0f us: %+.1f%%", 1e6 * step->moved_seconds, 1e6 * step->new_seconds,
           step->slower_percent);
    print_target(step->slower_percent, round(10 * step->noise_percent) / 10, "%");
}

static void print_time_ratio(const struct row *row)
{
    double ratio = row->large.seconds / row->small.seconds;
    printf("%.2f s beside %.2f s: %.1fx", row->large.seconds, row->small.seconds, ratio);
    print_target(ratio, 11, "x");
}

static void print_step_ratio(const struct row *row)
{
    double large_ms = row->large.longest_step.median_us / 1e3;
    printf("%.1f ms beside %.1f ms", large_ms, row->small.longest_step.median_us / 1e3);
    print_target(large_ms, round(row->small.longest_step.longest_us / 100) / 10, " ms");
}

static const struct target {
    const char *heading;
    enum load first, last;
    void (*print)(const struct row *row);
} targets[] = {
    {"the longest step of any move", SPARSE, DENSE, print_longest_step},
    {"the most bytes on loopback in any move, over the least that evens out the shards", AT_REST,
     AT_REST, print_bytes},
    {"the median move's rate until the switch, beside a plain pull of as many bytes", AT_REST,
     AT_REST, print_rate_to_switch},
    {"the same until it has settled, with the memory given back", AT_REST, AT_REST,
     print_rate_to_end},
    {"a step afterwards, beside two new clusters; the target is how much those two differ", SPARSE,
     DENSE, print_afterwards},
    {"the median move's time, beside the small table's", AT_REST, DENSE, print_time_ratio},
    {"the median move's longest step, beside the small table's; the target is that table's worst",
     SPARSE, DENSE, print_step_ratio},
    {0},
};

static void report(struct trial *large, struct trial *small)
{
    figure_table of_large = {0}, of_small = {0};
    summarize(large, of_large);
    summarize(small, of_small);
    puts("\nboth tables kept their bits, and each push was counted once");
    for (const struct target *target = targets; target->heading; target++) {
        printf("\n%s\n", target->heading);
        for (enum load load = target->first; load <= target->last; load++) {
            for (enum direction direction = GROW; direction < DIRECTIONS; direction++) {
                printf("%-9s%-8s", load_names[load], direction_names[direction]);
                target->print(&(struct row){large, &large->series[load][direction],
                                            of_large[load][direction], of_small[load][direction]});
            }
        }
    }
}

/* ---- The command line */

static void print_usage(void)
{
    puts("Usage: bench moves [FLAG]...\n"
         "Takes a cluster from 2 shards to 3 and back: at rest, under sparse and under dense.\n"
         "Flags:\n"
         "  --mib N     the size of the table beside the workload (default 2048). A second run\n"
         "              has a tenth of that\n"
         "  --trips N   there and back, for each table and load (default 3)\n"
         "  --rounds N  for a step's time afterwards (default 15)\n"
         "  --standby   give each shard a standby, which doubles the memory\n"
         "  --keyed     make the table a keyed variable\n"
         "etcd must be on PATH. A run that is cut short leaves the logs in a directory in TMPDIR.");
}

static struct options parse_options(int argc, char **argv)
{
    static const struct option flags[] = {
        {"mib", required_argument, NULL, 'n'},
        {"trips", required_argument, NULL, 'n'},
        {"rounds", required_argument, NULL, 'n'},
        {"standby", no_argument, NULL, 's'},
        {"keyed", no_argument, NULL, 'k'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct options options = {.mib = 2048, .trips = 3, .rounds = 15};
    size_t *counts[] = {&options.mib, &options.trips, &options.rounds};
    for (int flag, index; (flag = getopt_long(argc, argv, "", flags, &index)) != -1;) {
        if (flag == 'n') {
            *counts[index] = parse_count(flags[index].name, optarg);
        } else if (flag == 's' || flag == 'k') {
            *(flag == 's' ? &options.has_standbys : &options.is_keyed) = true;
        } else if (flag == 'h') {
            print_usage();
            exit(EXIT_SUCCESS);
        } else {
            errx(EXIT_USAGE, "see 'bench moves --help'");
        }
    }
    if (optind < argc)
        errx(EXIT_USAGE, "moves takes only flags, not '%s'; see 'bench moves --help'",
             argv[optind]);
    return options;
}

void bench_moves(int argc, char **argv)
{
    struct options options = parse_options(argc, argv);
    bool is_isolated = loopback_isolate();
    print_machine();
    printf("\nmoves: one worker, %s, and a %s table\n",
           options.has_standbys ? "one standby a shard" : "no standbys",
           options.is_keyed ? "keyed" : "fixed-size");
    if (!is_isolated)
        puts("network namespaces are not allowed here, so other programs' bytes on loopback count");
    struct trial small = {&options, .mib = (double)options.mib / SIZE_RATIO};
    struct trial large = {&options, options.rounds, .mib = (double)options.mib};
    run_trial(&small);
    run_trial(&large);
    report(&large, &small);
}
