/* Saves and restores of 2 GiB on one shard, beside plain writes and reads of as many bytes. */
#include <glob.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "common/clock.h"
#include "tests/bench/inputs.h"
#include "tests/bench/measure.h"
#include "tests/bench/plain_files.h"
#include "tests/bench/sections.h"
#include "tests/support/cluster.h"
#include "tests/support/scratch.h"

enum { ROWS = 1 << 22, WIDTH = 64, PUSHED_ROWS = 256, PULLED_ROWS = 1 << 16 };
enum { CHANGED_ROWS = ROWS / 100 };

struct run {
    char *directory;
    struct test_cluster cluster;
    paramd_client *client;
    paramd_variable *table;
    uint64_t model_bytes;
    struct paramd_error error;
};

static void make_model(struct run *run)
{
    struct paramd_definition definition = {"table",
                                           .shape = (int64_t[]){ROWS, WIDTH},
                                           2,
                                           {PARAMD_INIT_UNIFORM, .low = -1, .high = 1},
                                           .rule = "adagrad"};
    struct paramd_description *description;
    must(paramd_create(run->client, &definition, &run->table, &run->error), &run->error);
    must(paramd_describe(run->client, "table", &description, &run->error), &run->error);
    run->model_bytes = description->memory_bytes;
    paramd_free(description);
}

static uint64_t digest_weights(struct run *run)
{
    size_t count = (size_t)PULLED_ROWS * WIDTH;
    float *values = allocate(count, sizeof *values);
    uint64_t digest = 0;
    for (int64_t first = 0; first < ROWS; first += PULLED_ROWS) {
        struct paramd_pull_item item = {run->table, paramd_range(first, PULLED_ROWS), values,
                                        count};
        must(paramd_pull(run->client, &item, 1, &run->error), &run->error);
        digest = XXH3_64bits_withSeed(values, count * sizeof *values, digest);
    }
    free(values);
    return digest;
}

/* A worker of its own, which pushes at least once and until it is told to stop. */
struct pusher {
    paramd_client *client;
    atomic_bool stop;
    size_t pushes;
    double longest_seconds;
};

static void *keep_pushing(void *argument)
{
    struct pusher *pusher = argument;
    struct paramd_error error;
    paramd_variable *table;
    must(paramd_open(pusher->client, "table", &table, &error), &error);
    size_t count = (size_t)PUSHED_ROWS * WIDTH;
    float *gradient = allocate(count, sizeof *gradient);
    fill_gradient(gradient, count);
    int64_t *ids = uniform_ids(ROWS, (size_t)ID_BATCHES * PUSHED_ROWS);
    do {
        const int64_t *batch = ids + pusher->pushes++ % ID_BATCHES * PUSHED_ROWS;
        struct paramd_push_item item = {table, paramd_ids64(batch, PUSHED_ROWS), gradient, count};
        double start = clock_now();
        must(paramd_push(pusher->client, &item, 1, &error), &error);
        pusher->longest_seconds = fmax(pusher->longest_seconds, clock_now() - start);
    } while (!pusher->stop);
    free(ids);
    free(gradient);
    return NULL;
}

static void print_rate(const struct run *run, const char *what, double seconds,
                       double plain_seconds)
{
    double gb = (double)run->model_bytes / 1e9;
    printf("%-28s%9.2f%9.2f%12.2f%8.0f%%\n", what, seconds, gb / seconds, gb / plain_seconds,
           100 * plain_seconds / seconds);
}

static double time_save(struct run *run, const char *name)
{
    double start = clock_now();
    must(paramd_save(run->client, name, NULL, &run->error), &run->error);
    return clock_now() - start;
}

struct passes {
    const char *evicted; /* the checkpoint's directory, if each pass is to start cold */
    double verified_at, loading_from;
};

/* The restore waits for this, so its last call for the first pass comes between the two. */
static void between_passes(void *context, const char *phase, uint64_t done, uint64_t total)
{
    struct passes *passes = context;
    if (strcmp(phase, "verifying") != 0 || done < total)
        return;
    passes->verified_at = clock_now();
    if (passes->evicted && total)
        plain_evict(passes->evicted);
    passes->loading_from = clock_now();
}

static void time_restore(struct run *run, const char *checkpoint, bool cold, uint64_t digest)
{
    struct pusher spoiler = {run->client, .stop = true};
    keep_pushing(&spoiler);
    plain_read(checkpoint); /* so that any cache below the kernel's favours neither */
    if (cold)
        plain_evict(checkpoint);
    double plain_seconds = plain_read(checkpoint);
    if (cold)
        plain_evict(checkpoint);

    struct passes passes = {cold ? checkpoint : NULL};
    struct paramd_checkpoint_options options = {.progress = between_passes, &passes};
    double start = clock_now();
    must(paramd_restore(run->client, "idle", &options, &run->error), &run->error);
    double end = clock_now();
    if (digest_weights(run) != digest)
        die("the restored weights are not the saved ones");
    print_rate(run, cold ? "verify, from the disk" : "verify, from the page cache",
               passes.verified_at - start, plain_seconds);
    print_rate(run, cold ? "load, from the disk" : "load, from the page cache",
               end - passes.loading_from, plain_seconds);
}

static void time_pushes_during_save(struct run *run)
{
    struct pusher pusher = {cluster_connect(&run->cluster, NULL)};
    pthread_t thread;
    if (pthread_create(&thread, NULL, keep_pushing, &pusher) != 0)
        die("cannot start a thread");
    double seconds = time_save(run, "busy");
    pusher.stop = true;
    pthread_join(thread, NULL);
    paramd_close(pusher.client);
    printf("longest of %zu pushes of %d rows during a save of %.2f s: %.1f ms\n", pusher.pushes,
           PUSHED_ROWS, seconds, pusher.longest_seconds * 1e3);
}

/* Each row once, chosen at random. */
static void push_a_hundredth(struct run *run, const int64_t *ids)
{
    size_t count = (size_t)CHANGED_ROWS * WIDTH;
    float *gradient = allocate(count, sizeof *gradient);
    fill_gradient(gradient, count);
    struct paramd_push_item item = {run->table, paramd_ids64(ids, CHANGED_ROWS), gradient, count};
    must(paramd_push(run->client, &item, 1, &run->error), &run->error);
    free(gradient);
}

/* Of its files that no other checkpoint has a link to. */
static double bytes_written(const struct run *run, const char *name)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/checkpoints/%s/*", run->directory, name);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        die("there is no %s", pattern);
    double bytes = 0;
    struct stat facts;
    for (char **path = found.gl_pathv; *path; path++)
        bytes += stat(*path, &facts) == 0 && facts.st_nlink == 1 ? (double)facts.st_size : 0;
    globfree(&found);
    return bytes;
}

/* The first has only the file to tell it what has changed. Rows are stamped from then on. */
static void time_increments(struct run *run, double full_seconds, double full_bytes)
{
    static const char *const names[] = {"first", "second", "third", "fourth"};
    int64_t *ids = shuffled_ids(ROWS);
    printf("%-28s%9s%9s%12s%9s\n", "incremental, 1% of rows", "seconds", "MB", "of the time",
           "bytes");
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        push_a_hundredth(run, ids + i * CHANGED_ROWS);
        struct paramd_checkpoint_options options = {.incremental = true};
        double start = clock_now();
        must(paramd_save(run->client, names[i], &options, &run->error), &run->error);
        double seconds = clock_now() - start, bytes = bytes_written(run, names[i]);
        printf("%-28s%9.3f%9.1f%11.1f%%%8.2f%%\n", names[i], seconds, bytes / 1e6,
               100 * seconds / full_seconds, 100 * bytes / full_bytes);
    }
    printf("target: at most 10%% of a full save's time, and 3%% of its bytes\n");
    uint64_t digest = digest_weights(run);
    push_a_hundredth(run, ids);
    must(paramd_restore(run->client, "fourth", NULL, &run->error), &run->error);
    if (digest_weights(run) != digest)
        die("the weights from the chain are not the saved ones");
    free(ids);
}

static void print_peak_memory(const struct run *run)
{
    double peak_mib = memory_bytes(run->cluster.pid[0], "VmHWM:") / (1 << 20);
    double model_mib = (double)run->model_bytes / (1 << 20);
    printf("the daemon's peak memory through all this: %.0f MiB, %.1f%% over the model's\n",
           peak_mib, 100 * (peak_mib / model_mib - 1));
}

void bench_checkpoints(void)
{
    struct run run = {scratch_make(".")}; /* not TMPDIR, which is often in memory */
    char *checkpoint;
    if (asprintf(&checkpoint, "%s/checkpoints/idle", run.directory) < 0)
        die("out of memory");
    cluster_start(&run.cluster, 1, (const char *[]){"--data-dir", run.directory, NULL});
    run.client = cluster_connect(&run.cluster, &(struct paramd_connect_options){.timeout = 300});
    make_model(&run);
    uint64_t digest = digest_weights(&run);

    printf("%d x %d with adagrad, %.0f MiB, in the current directory, one run each\n", ROWS, WIDTH,
           (double)run.model_bytes / (1 << 20));
    printf("%-28s%9s%9s%12s%9s\n", "", "seconds", "GB/s", "plain GB/s", "share");
    double plain_seconds = plain_write(run.directory, run.model_bytes);
    double full_seconds = time_save(&run, "idle"), full_bytes = bytes_written(&run, "idle");
    print_rate(&run, "save, synced", full_seconds, plain_seconds);
    time_restore(&run, checkpoint, true, digest);
    time_restore(&run, checkpoint, false, digest);
    printf("target: a share of 80%% or more\n");
    time_pushes_during_save(&run);
    print_peak_memory(&run);
    time_save(&run, "busy"); /* again, so that it has every push */
    time_increments(&run, full_seconds, full_bytes);

    paramd_close(run.client);
    cluster_kill_shard(&run.cluster, 0); /* or it would save once more */
    scratch_remove(run.directory);
    free(checkpoint);
}
