/* Streams through shared memory: when they are chosen, and what a dead or wild client can do. */
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/ring.h"
#include "tests/support/credentials.h"
#include "tests/support/fixture.h"
#include "tests/support/relay.h"
#include "tests/support/scratch.h"

struct mapping {
    char *start;
    size_t bytes;
};

/* How many pairs of rings a process has. `last` may be NULL. */
static size_t count_rings(pid_t pid, struct mapping *last)
{
    char line[512];
    snprintf(line, sizeof line, "/proc/%d/maps", pid);
    FILE *maps = fopen(line, "re");
    size_t count = 0;
    for (void *start, *end; fgets(line, sizeof line, maps);) {
        if (!strstr(line, "/memfd:paramd-rings") || sscanf(line, "%p-%p", &start, &end) != 2)
            continue;
        if (last)
            *last = (struct mapping){start, (size_t)((char *)end - (char *)start)};
        count++;
    }
    fclose(maps);
    return count;
}

static void wait_for_rings(pid_t pid, size_t count)
{
    while (count_rings(pid, NULL) != count)
        usleep(1000);
}

static enum paramd_code connect_by(const char *transport, paramd_client **out)
{
    struct paramd_connect_options options = {.timeout = 60, .transport = transport};
    return paramd_connect(cluster.address[0], &options, out, &last_error);
}

START_TEST(the_option_and_then_the_environment_choose_the_transport)
{
    static const struct {
        const char *option, *environment;
        size_t rings;
    } cases[] = {
        {NULL, "", 1}, {NULL, "tcp", 0}, {"auto", "tcp", 1}, {"tcp", "shm", 0}, {"shm", "", 1}};
    cluster_start(&cluster, 1, NULL);
    for (size_t i = 0; i < COUNT(cases); i++) {
        setenv("PARAMD_TRANSPORT", cases[i].environment, 1);
        assert_ok(connect_by(cases[i].option, &client));
        ck_assert_uint_eq(count_rings(cluster.pid[0], NULL), cases[i].rings);
        paramd_close(client);
        wait_for_rings(cluster.pid[0], 0);
    }
    assert_fails(connect_by("udp", &client), PARAMD_INVALID, "must be auto, tcp or shm, not 'udp'");
    cluster_stop(&cluster);
}
END_TEST

START_TEST(a_proxy_is_not_bypassed)
{
    struct relayed_cluster relayed;
    relayed_plan(&relayed, 1, NULL);
    relayed_start(&relayed);
    cluster = relayed.shards;
    assert_fails(connect_by("shm", &client), PARAMD_UNSUPPORTED, "through a proxy");
    relayed_stop(&relayed);
}
END_TEST

/* The call has a shard of each kind, and so must sleep for both. */
START_TEST(one_call_goes_to_rings_and_to_tcp)
{
    enum { ROWS = 3000, WIDTH = 256, STEPS = 30 };
    cluster_plan(&cluster, 2, NULL);
    cluster_start_shard(&cluster, 0);
    cluster.flags[0] = "--tcp-only";
    cluster_start_shard(&cluster, 1);
    assert_fails(connect_by("shm", &client), PARAMD_UNSUPPORTED, "the setting tcp-only");
    assert_ok(connect_by("auto", &client));
    wait_for_rings(getpid(), 1);
    paramd_variable *x =
        create(DEFINITION("x", SHAPE(ROWS, WIDTH), .rule = "sgd", OPTIONS({"lr", 1})));
    double *values = calloc(ROWS * WIDTH, sizeof *values);
    for (size_t i = 0; i < ROWS * WIDTH; i++)
        values[i] = (double)(i % 1001);
    for (int step = 0; step < STEPS; step++)
        push(x, ALL_ROWS, values);
    for (size_t i = 0; i < ROWS * WIDTH; i++)
        values[i] *= -STEPS;
    assert_rows(x, ALL_ROWS, values, 0);
    free(values);
    stop();
}
END_TEST

START_TEST(rings_count_against_request_memory_and_later_clients_use_tcp)
{
    enum { CLIENTS = 7 }; /* half of a quarter of 32 MiB holds six of the smallest */
    paramd_client *clients[CLIENTS];
    cluster_start(&cluster, 1, (const char *[]){"--request-memory=32M", NULL});
    for (size_t i = 0; i < CLIENTS; i++)
        assert_ok(connect_by("auto", &clients[i]));
    ck_assert_uint_eq(count_rings(cluster.pid[0], NULL), CLIENTS - 1);
    assert_fails(connect_by("shm", &client), PARAMD_UNSUPPORTED, "no room for more rings");
    for (size_t i = 0; i < CLIENTS; i++)
        paramd_close(clients[i]);
    wait_for_rings(cluster.pid[0], 0);
    assert_ok(connect_by("shm", &client));
    stop();
}
END_TEST

START_TEST(a_row_that_is_longer_than_a_ring_goes_in_parts)
{
    enum { WIDTH = 1500001 };
    cluster_start(&cluster, 1, NULL);
    assert_ok(connect_by("shm", &client));
    paramd_variable *x = create(DEFINITION("x", SHAPE(2, WIDTH)));
    double *values = random_values(&(uint64_t){1}, 2 * WIDTH);
    write_rows(x, PARAMD_ASSIGN, ALL_ROWS, values);
    assert_rows(x, ALL_ROWS, values, 1e-7);
    free(values);
    stop();
}
END_TEST

/* It claims all of the memory for long messages, and another must wait only until it is cut off. */
START_TEST(a_long_message_that_stalls_is_cut_off)
{
    enum { WIDTH = 200000, SHARE_BYTES = 8 << 20, RECORDS = 4, SPARE_BYTES = 4096 };
    paramd_client *staller;
    struct mapping rings = {0};
    cluster_start(&cluster, 1, (const char *[]){"--request-memory=32M", NULL});
    assert_ok(connect_by("shm", &staller));
    ck_assert_uint_eq(count_rings(getpid(), &rings), 1);
    struct ring_control *control = (struct ring_control *)rings.start;
    uint64_t at = control->sides[RING_CLIENT].written;
    uint32_t part_bytes = (uint32_t)(rings.bytes - RING_CONTROL_BYTES) / 2 / RECORDS - SPARE_BYTES;
    *(struct ring_header *)(rings.start + RING_CONTROL_BYTES + at) =
        (struct ring_header){RING_PART, 0, part_bytes, SHARE_BYTES};
    control->sides[RING_CLIENT].written = at + sizeof(struct ring_header) + part_bytes;
    for (int socket = 3; control->sides[RING_SHARD].read <= at; socket = socket % 100 + 1) {
        struct sockaddr_un address = {0};
        if (getsockname(socket, (void *)&address, &(socklen_t){sizeof address}) == 0 &&
            strncmp(address.sun_path + 1, "paramd-", strlen("paramd-")) == 0)
            send(socket, "", 1, MSG_NOSIGNAL);
    }

    assert_ok(connect_by("shm", &client));
    paramd_variable *x = create(DEFINITION("x", SHAPE(1, WIDTH)));
    double *values = random_values(&(uint64_t){1}, WIDTH);
    write_rows(x, PARAMD_ASSIGN, ALL_ROWS, values);
    assert_rows(x, ALL_ROWS, values, 1e-7);
    free(values);
    paramd_close(staller);
    stop();
}
END_TEST

/* ---- Clients that misbehave, each in a process of its own, beside one that does not */

enum { ROWS = 2000, WIDTH = 64, ELEMENTS = ROWS * WIDTH, VICTIM_ROWS = 4 };

static char *dir;
static struct test_credentials made;
static test_path own_token;

static void start_guarded(void)
{
    dir = scratch_make(NULL);
    credentials_make(&made, dir);
    snprintf(own_token, sizeof own_token, "%s/own.token", dir);
    const char *paths[] = {own_token, made.worker_token};
    for (size_t i = 0; i < COUNT(paths); i++) {
        FILE *file = fopen(paths[i], "ae");
        fputs("\na-token-for-one-job-alone jobs=own\n", file);
        fclose(file);
    }
    cluster_start(&cluster, 1,
                  (const char *[]){TLS_FLAGS(&made), TOKEN_FLAGS(&made), "--data-dir", dir,
                                   "--log-level=error", NULL});
}

static void connect_as(const char *token_file, double timeout)
{
    struct paramd_connect_options options = credentials_options(&made, token_file);
    options.transport = "shm";
    options.connect_timeout = 60;
    options.timeout = timeout;
    client = cluster_connect(&cluster, &options);
}

static paramd_variable *own[5];

static void create_own_variables(void)
{
    connect_as(own_token, 60);
    own[0] = create(DEFINITION("own/a", SHAPE(ROWS, WIDTH), .rule = "adam"));
    own[1] = create(DEFINITION("own/b", SHAPE(PARAMD_KEYED, WIDTH), .rule = "add_sign"));
    own[2] =
        create(DEFINITION("own/c", SHAPE(ROWS, WIDTH), .dtype = PARAMD_FLOAT16, .rule = "ftrl"));
    own[3] =
        create(DEFINITION("own/d", SHAPE(ROWS, WIDTH), .rule = "sgd", .locking = PARAMD_LOCK_FREE));
    own[4] = create(DEFINITION("own/e", SHAPE(ROWS, WIDTH), .rule = "sgd",
                               OPTIONS({"projection", .text = "simplex_columns"})));
}

/* It does not care how that ends. */
static void start_some_call(uint64_t *seed)
{
    static float values[ELEMENTS], pulled[ELEMENTS];
    static int64_t ids[ROWS];
    size_t which = random_bits(seed) % COUNT(own);
    bool is_dense = which == 4 || (which != 1 && random_bits(seed) % 2);
    size_t count = is_dense ? ROWS : 1 + random_bits(seed) % (random_bits(seed) % 2 ? ROWS : 8);
    for (size_t i = 0; i < count; i++)
        ids[i] = (int64_t)(random_bits(seed) % ROWS);
    struct paramd_rows rows = is_dense ? ALL_ROWS : paramd_ids64(ids, count);
    struct paramd_push_item push = {own[which], rows, values, count * WIDTH,
                                    .wire = random_bits(seed) % 3};
    struct paramd_write_item write = {own[which], rows, values, count * WIDTH, .kind = PARAMD_ADD};
    struct paramd_pull_item pull = {own[which], rows, pulled, count * WIDTH};
    struct paramd_batch batch = {&push, 1, &write,         random_bits(seed) % 2,
                                 &pull, 1, .timeout = 0.03};
    paramd_run(client, &batch, NULL);
}

/* Mostly into the record that the shard is at, or just before that: the one that it is handling. */
static void scribble(struct mapping rings, uint64_t *seed)
{
    struct ring_control *control = (struct ring_control *)rings.start;
    size_t ring_bytes = (rings.bytes - RING_CONTROL_BYTES) / 2;
    char *requests = rings.start + RING_CONTROL_BYTES;
    uint64_t at = control->sides[RING_SHARD].read % ring_bytes / CACHE_LINE * CACHE_LINE;
    uint64_t bits = random_bits(seed);
    static unsigned strokes;
    const struct ring_header *header = (const struct ring_header *)(requests + at);
    size_t payload_bytes = header->payload_bytes, head_bytes = header->head_bytes;
    unsigned kind = random_bits(seed) % 64;
    if (++strokes > 500 && kind == 0) { /* late, since a wrong position can stall it for good */
        ((volatile uint32_t *)control)[bits % (sizeof *control / 4)] ^= 1U << (bits >> 32) % 32;
    } else if (kind < 3) {
        ((volatile uint32_t *)header)[bits % 4] = (uint32_t)(bits >> 32) >> (bits >> 8) % 32;
    } else if (kind < 12) {
        at += sizeof *header + (payload_bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
        size_t reach = kind % 2 && head_bytes > 80 ? 80 : head_bytes + 1;
        ((volatile char *)requests)[(at + bits % reach) % ring_bytes] = (char)(bits >> 32);
    } else {
        at += sizeof *header + bits % (payload_bytes + 1);
        ((volatile float *)requests)[at % ring_bytes / 4] = kind % 2 ? NAN : -INFINITY;
    }
}

/* Through a second mapping, since the library unmaps its own when the shard cuts the stream. */
static void *keep_scribbling(void *argument)
{
    enum { STROKES = 12 };
    for (uint64_t seed = *(uint64_t *)argument;;) {
        struct mapping rings;
        if (!count_rings(getpid(), &rings) ||
            (rings.start = mremap(rings.start, 0, rings.bytes, MREMAP_MAYMOVE)) == MAP_FAILED)
            continue;
        const struct ring_control *control = (struct ring_control *)rings.start;
        for (int strokes = 0, looks = 0; strokes < STROKES && looks < 100000; looks++)
            if (control->sides[RING_CLIENT].written != control->sides[RING_SHARD].read &&
                random_bits(&seed) % 4096 == 0 && ++strokes)
                scribble(rings, &seed);
        munmap(rings.start, rings.bytes);
    }
    return NULL;
}

/* It writes a byte to `progress` for each call, until it is killed. */
static pid_t fork_client(uint64_t seed, bool scribbles, int *progress)
{
    int ends[2];
    ck_assert_int_eq(pipe2(ends, O_CLOEXEC), 0);
    pid_t child = fork();
    if (child) {
        close(ends[1]);
        *progress = ends[0];
        return child;
    }
    create_own_variables();
    pthread_t thread;
    uint64_t own_seed = ~seed;
    if (scribbles)
        pthread_create(&thread, NULL, keep_scribbling, &own_seed);
    do
        start_some_call(&seed);
    while (write(ends[1], "", 1) == 1);
    _exit(EXIT_FAILURE);
}

static paramd_variable *victim;
static double victim_steps;

static void create_victim(void)
{
    connect_as(made.admin_token, 60);
    victim = create(DEFINITION("other/a", SHAPE(VICTIM_ROWS), .rule = "sgd", OPTIONS({"lr", 1})));
}

static void step_victim(void)
{
    push(victim, ALL_ROWS, VALUES(-1, -1, -1, 0));
    victim_steps++;
    assert_rows(victim, ALL_ROWS, VALUES(victim_steps, victim_steps, victim_steps, 0), 0);
}

static void follow_calls(int progress, int count)
{
    for (char byte; count--; step_victim())
        ck_assert_int_eq(read(progress, &byte, 1), 1);
}

static void kill_client(pid_t child, int progress)
{
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    close(progress);
}

/* What it has saved must load, too. */
static void check_victim_and_stop(void)
{
    wait_for_rings(cluster.pid[0], 1);
    cluster_stop_shard(&cluster, 0);
    cluster_start_shard(&cluster, 0);
    step_victim();
    stop();
    scratch_remove(dir);
}

START_TEST(clients_are_frozen_and_killed_in_mid_call)
{
    enum { CLIENTS = 4 };
    pid_t children[CLIENTS];
    int progress[CLIENTS];
    start_guarded();
    for (size_t i = 0; i < CLIENTS; i++)
        children[i] = fork_client(i, false, &progress[i]);
    create_victim();
    for (size_t i = 0; i < CLIENTS; i++) {
        follow_calls(progress[i], 20);
        kill(children[i], SIGSTOP);
    }
    step_victim();
    for (size_t i = 0; i < CLIENTS; i++) {
        if (i % 2) {
            kill(children[i], SIGCONT);
            follow_calls(progress[i], 200);
        }
        kill_client(children[i], progress[i]);
    }
    check_victim_and_stop();
}
END_TEST

/* PARAMD_RUBBISH_CALLS makes a longer campaign of it. */
START_TEST(rubbish_in_a_ring_harms_only_its_writers_variables)
{
    const char *calls = getenv("PARAMD_RUBBISH_CALLS");
    int progress;
    start_guarded();
    pid_t child = fork_client(1, true, &progress);
    create_victim();
    follow_calls(progress, calls ? (int)strtol(calls, NULL, 10) : 600);
    kill_client(child, progress);
    struct paramd_cluster_status *status;
    assert_ok(paramd_status(client, &status, &last_error));
    ck_assert_uint_gt(status->shards[0]->request_errors, 0); /* so the rubbish was seen */
    paramd_free(status);
    check_victim_and_stop();
}
END_TEST

START_TEST(a_token_that_is_withdrawn_stops_its_rings)
{
    start_guarded();
    create_own_variables();
    FILE *file = fopen(made.worker_token, "we");
    fputs("another-token-for-the-workers\n", file);
    fclose(file);
    kill(cluster.pid[0], SIGHUP);
    struct paramd_pull_item pull = {own[0], IDS(0), (float[WIDTH]){0}, WIDTH};
    enum paramd_code code;
    while (!(code = paramd_pull(client, &pull, 1, &last_error)))
        usleep(1000);
    assert_fails(code, PARAMD_UNAUTHENTICATED, "does not know the token");
    stop();
    scratch_remove(dir);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_option_and_then_the_environment_choose_the_transport);
    tcase_add_test(tests, a_proxy_is_not_bypassed);
    tcase_add_test(tests, one_call_goes_to_rings_and_to_tcp);
    tcase_add_test(tests, rings_count_against_request_memory_and_later_clients_use_tcp);
    tcase_add_test(tests, a_row_that_is_longer_than_a_ring_goes_in_parts);
    tcase_add_test(tests, a_long_message_that_stalls_is_cut_off);
    tcase_add_test(tests, clients_are_frozen_and_killed_in_mid_call);
    tcase_add_test(tests, rubbish_in_a_ring_harms_only_its_writers_variables);
    tcase_add_test(tests, a_token_that_is_withdrawn_stops_its_rings);
}
