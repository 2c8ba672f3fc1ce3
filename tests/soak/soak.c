/*
 * soak [TIME [SEED]]: 3 shards and 16 workers on loopback, through dropped connections, SIGSTOP and
 * graceful restarts. With no TIME it is a test of a few seconds.
 */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "common/clock.h"
#include "server/config/setting_values.h"
#include "tests/soak/faults.h"
#include "tests/soak/footprint.h"
#include "tests/support/scratch.h"

enum { SHARD_COUNT = 3, EXIT_USAGE = 2 };
static const double TEST_SECONDS = 4;
static const double LEAST_SECONDS_TO_JUDGE_MEMORY = 90;
static const double LEAST_SECONDS_AFTER_A_MUTE = 25;
static const double ALLOWED_GROWTH_MIB = 2;

struct soak {
    double seconds;
    unsigned seed;
    struct relayed_cluster cluster;
    struct ledger *ledger;
    struct workers *workers;
    struct faults faults;
    struct footprint shard_memory;
    struct footprint worker_memory[WORKER_COUNT];
};

static bool read_arguments(struct soak *soak, int argc, char **argv)
{
    struct error error;
    if ((argc > 1 && !parse_interval(argv[1], &soak->seconds, &error)) ||
        (argc > 2 && !parse_number(argv[2], 0, INT_MAX, &soak->seed, &error)))
        fprintf(stderr, "soak: %s\n", error.message);
    else if (argc <= 3 && soak->seconds > 0)
        return true;
    fputs("Usage: soak [TIME [SEED]], with a TIME such as 90 or 10m\n", stderr);
    return false;
}

static void start(struct soak *soak, const char *data_dir)
{
    /* By default jemalloc keeps freed pages for 10 s, and their swings would hide a small leak. */
    setenv("MALLOC_CONF", "dirty_decay_ms:0", false);
    relayed_plan(&soak->cluster, SHARD_COUNT,
                 (const char *[]){"--data-dir", data_dir, "--log-level=warning", NULL});
    soak->ledger = ledger_new();
    soak->workers = workers_fork(&soak->cluster.shards, soak->ledger, soak->seed);
    relayed_start(&soak->cluster);
    paramd_client *client =
        cluster_connect(&soak->cluster.shards, &(struct paramd_connect_options){PATIENT_SECONDS});
    soak->faults = (struct faults){&soak->cluster, soak->workers, client, soak->seed % SHARD_COUNT,
                                   soak->seed};
    workers_await(soak->workers);
}

/* It ends early if a worker fails. Returns how long it took. */
static double run_faults(struct soak *soak)
{
    double began = clock_now();
    double elapsed = 0;
    while (elapsed < soak->seconds && !soak->workers->failed) {
        faults_run_round(&soak->faults, soak->seconds - elapsed > LEAST_SECONDS_AFTER_A_MUTE);
        elapsed = clock_now() - began;
        double progress = elapsed / soak->seconds;
        footprint_sample(&soak->shard_memory, soak->cluster.shards.pid[soak->faults.lasting_shard],
                         progress);
        for (unsigned i = 0; i < WORKER_COUNT; i++)
            footprint_sample(&soak->worker_memory[i], soak->workers->pid[i], progress);
    }
    return elapsed;
}

static void report_faults(const struct soak *soak)
{
    unsigned dropped = 0;
    for (size_t shard = 0; shard < SHARD_COUNT; shard++)
        dropped += relay_faults(soak->cluster.relays[shard]);
    printf("Faults: %u dropped connections, and %u each of stopped shards, stopped workers and "
           "restarts\n",
           dropped, soak->faults.rounds);
    struct paramd_cluster_status *status;
    if (paramd_status(soak->faults.client, &status, NULL))
        return;
    printf("Shard %zu, which never restarted, dropped %" PRIu64 " repeats\n",
           soak->faults.lasting_shard, status->shards[soak->faults.lasting_shard]->repeats_dropped);
    paramd_free(status);
}

static bool judge_variable(const struct soak *soak, enum ledger_kind kind)
{
    struct audit audit;
    struct paramd_error error;
    if (ledger_audit(soak->ledger, soak->faults.client, kind, &audit, &error)) {
        printf("%-8s cannot be read: %s\n", ledger_kind_name(kind), error.message);
        return false;
    }
    struct push_counts all = {0};
    for (unsigned i = 0; i < WORKER_COUNT; i++) {
        const struct push_counts *own = ledger_counts(soak->ledger, i, kind);
        all.acknowledged += own->acknowledged;
        all.unknown += own->unknown;
        all.not_applied += own->not_applied;
    }
    printf("%-8s%13" PRIu64 "%9" PRIu64 "%13" PRIu64 "%15" PRIu64 "%9" PRIu64 "%7" PRIu64 "\n",
           ledger_kind_name(kind), all.acknowledged, all.unknown, all.not_applied,
           audit.exact_cells, audit.bounded_cells, audit.wrong);
    return !audit.wrong;
}

static bool judge_counts(const struct soak *soak)
{
    puts("Pushes   acknowledged  unknown  not applied   cells: exact  bounded  wrong");
    bool ok = true;
    for (enum ledger_kind kind = 0; kind < LEDGER_KINDS; kind++)
        ok &= judge_variable(soak, kind);
    printf("Workers that failed: %u, of which %u saw state-lost\n", soak->workers->failed,
           soak->workers->lost_state);
    return ok && !soak->workers->failed;
}

static double growth_of(const struct footprint *footprint)
{
    return footprint->late - footprint->early;
}

static bool judge_footprint(const char *whose, const struct footprint *footprint)
{
    bool flat = growth_of(footprint) <= ALLOWED_GROWTH_MIB;
    printf("Memory of %s: %.1f MiB, then %.1f: %s\n", whose, footprint->early, footprint->late,
           flat ? "flat" : "GROWING");
    return flat;
}

static bool judge_memory(const struct soak *soak, double elapsed)
{
    if (elapsed < soak->seconds || elapsed < LEAST_SECONDS_TO_JUDGE_MEMORY) {
        printf("Memory is judged only in a whole run of %g s or more\n",
               LEAST_SECONDS_TO_JUDGE_MEMORY);
        return true;
    }
    const struct footprint *worst = soak->worker_memory;
    for (unsigned i = 0; i < WORKER_COUNT; i++)
        if (growth_of(&soak->worker_memory[i]) > growth_of(worst))
            worst = &soak->worker_memory[i];
    bool flat = judge_footprint("the shard that never restarted", &soak->shard_memory);
    return judge_footprint("the worker that grew most", worst) && flat;
}

static double cpu_seconds(int whose)
{
    struct rusage usage;
    getrusage(whose, &usage);
    return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6;
}

int main(int argc, char **argv)
{
    static struct soak soak;
    soak = (struct soak){TEST_SECONDS, .seed = 1};
    if (!read_arguments(&soak, argc, argv))
        return EXIT_USAGE;
    setlinebuf(stdout);
    printf("Soaking %d shards and %d workers for %g s, with seed %u\n", SHARD_COUNT, WORKER_COUNT,
           soak.seconds, soak.seed);
    char *data_dir = scratch_make(NULL);
    start(&soak, data_dir);
    double elapsed = run_faults(&soak);
    workers_stop(soak.workers);

    report_faults(&soak);
    bool ok = judge_counts(&soak);
    ok &= judge_memory(&soak, elapsed);
    paramd_close(soak.faults.client);
    relayed_stop(&soak.cluster);
    ledger_free(soak.ledger);
    scratch_remove(data_dir);
    printf("%s after %.0f s, with %.0f s of processor time\n", ok ? "PASSED" : "FAILED", elapsed,
           cpu_seconds(RUSAGE_SELF) + cpu_seconds(RUSAGE_CHILDREN));
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
