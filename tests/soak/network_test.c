/* Shards and a client on hosts of their own: a partition, and who may listen beyond loopback. */
#include <arpa/inet.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/soak/ledger.h"
#include "tests/soak/network.h"
#include "tests/support/credentials.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch.h"

enum { SHARDS = 3, CUT_SHARD = 2, CLIENT_HOST = SHARDS, WORKERS = 4, PAUSE_US = 50000 };
enum { PATIENT_SECONDS = 120, HURRIED_SECONDS = 1, ROUNDS_FOR_A_DENSE_PUSH = 8 };

#define FIRST_HOST NETWORK_PREFIX "1"

static const char paramd[] = BUILT("paramd");
static char *directory;
static struct ledger *ledger;
static _Atomic bool stopping;

static struct worker {
    pthread_t thread;
    paramd_client *client;
    struct ledger_worker *pushes;
    bool hurried;
} workers[WORKERS];

static void set_up(void)
{
    directory = scratch_make(NULL);
    ck_assert_int_eq(chdir(directory), 0);
    network_build();
}

static void tear_down(void)
{
    scratch_remove(directory);
}

static const struct test_credentials files = {"ca.crt",       "shard.crt",  "shard.key",
                                              "client.crt",   "client.key", "reader.token",
                                              "worker.token", "admin.token"};

static void make_credentials(void)
{
    const char *argv[] = {SOURCE("tests/support/make_credentials.sh"),
                          ".",
                          "IP:" NETWORK_PREFIX "1",
                          "IP:" NETWORK_PREFIX "2",
                          "IP:" NETWORK_PREFIX "3",
                          NULL};
    ck_assert_int_eq(process_wait(process_start(argv, -1, -1)), 0);
}

static paramd_client *connect_with(const char *token_file)
{
    struct paramd_connect_options options = credentials_options(&files, token_file);
    options.timeout = PATIENT_SECONDS;
    return cluster_connect(&cluster, &options);
}

static void start_guarded_cluster(void)
{
    make_credentials();
    char data_dir[32];
    cluster = (struct test_cluster){SHARDS, .flags = {TLS_FLAGS(&files), TOKEN_FLAGS(&files),
                                                      "--tls-client-ca", files.ca, "--save-every=1",
                                                      "--keep=1000", data_dir}};
    for (unsigned shard = 0; shard < SHARDS; shard++)
        snprintf(cluster.listen[shard], sizeof(test_address), NETWORK_PREFIX "%u:7470", shard + 1);
    memcpy(cluster.address, cluster.listen, sizeof cluster.address);
    for (unsigned shard = 0; shard < SHARDS; shard++) {
        snprintf(data_dir, sizeof data_dir, "--data-dir=disk-%u", shard);
        network_enter(shard);
        cluster_start_shard(&cluster, shard);
    }
    network_enter(CLIENT_HOST);
    client = connect_with(files.admin_token);
}

static void *push_until_stopped(void *argument)
{
    const struct worker *worker = argument;
    for (unsigned round = 0; !stopping; round++) {
        enum paramd_code code =
            ledger_push(worker->pushes, round % ROUNDS_FOR_A_DENSE_PUSH == 0,
                        worker->hurried ? HURRIED_SECONDS : PATIENT_SECONDS, &last_error);
        if (!worker->hurried || code != PARAMD_TIMEOUT)
            assert_ok(code);
        usleep(PAUSE_US);
    }
    assert_ok(ledger_push(worker->pushes, true, PATIENT_SECONDS, &last_error));
    return NULL;
}

/* The first gives up soon, and the others wait. */
static void start_workers(void)
{
    ledger = ledger_new();
    for (unsigned i = 0; i < WORKERS; i++) {
        struct worker *worker = &workers[i];
        worker->client = connect_with(files.worker_token);
        worker->pushes = ledger_join(ledger, worker->client, i, 1);
        worker->hurried = i == 0;
        ck_assert_int_eq(pthread_create(&worker->thread, NULL, push_until_stopped, worker), 0);
    }
}

static void stop_workers(void)
{
    stopping = true;
    for (unsigned i = 0; i < WORKERS; i++) {
        pthread_join(workers[i].thread, NULL);
        ledger_leave(workers[i].pushes);
        paramd_close(workers[i].client);
    }
}

/* The name decides which shard has a whole variable. */
static paramd_variable *create_on(unsigned shard)
{
    for (unsigned attempt = 0;; attempt++) {
        char name[32];
        snprintf(name, sizeof name, "whole-%u", attempt);
        paramd_variable *variable =
            create(DEFINITION(name, SHAPE(1), .rule = "sgd", OPTIONS({"lr", 1})));
        struct paramd_description *description;
        assert_ok(paramd_describe(client, name, &description, &last_error));
        bool is_there = description->shard_rows[shard];
        paramd_free(description);
        if (is_there)
            return variable;
    }
}

static enum paramd_code add_one(const paramd_variable *variable, double timeout)
{
    struct paramd_push_item item = {variable, .gradient = &(float){-1}, .count = 1};
    return paramd_run(client, &(struct paramd_batch){&item, 1, .timeout = timeout}, &last_error);
}

/* Waits for that many more timed checkpoints, and has every shard read its part of the last. */
static void await_timed_saves(size_t more)
{
    for (size_t wanted = 0;; usleep(PAUSE_US)) {
        struct paramd_checkpoint_listing *listing;
        assert_ok(paramd_checkpoints(client, &listing, &last_error));
        size_t count = listing->count;
        paramd_free(listing);
        if (!wanted)
            wanted = count + more;
        if (count >= wanted)
            break;
    }
    assert_ok(paramd_verify(client, NULL, NULL, &last_error));
}

static void assert_cut_off(paramd_variable *const *wholes)
{
    assert_fails(add_one(wholes[CUT_SHARD], HURRIED_SECONDS), PARAMD_TIMEOUT,
                 cluster.address[CUT_SHARD]);
    assert_contains(last_error.message, "no answer in 1 s; the change may or may not have been");
    ck_assert_int_eq(last_error.shard, CUT_SHARD);
    ck_assert_int_eq(last_error.outcome, PARAMD_MAYBE_APPLIED);
    for (unsigned shard = 0; shard < SHARDS; shard++)
        if (shard != CUT_SHARD)
            assert_ok(add_one(wholes[shard], PATIENT_SECONDS));
}

/*
 * As keepalive would after 40 s. The kernel still delivers what was written once it can, so the
 * shard gets both that and the clients' resent copies.
 */
static void give_up_connections_to(const char *address)
{
    for (int descriptor = 0; descriptor < FD_SETSIZE; descriptor++) {
        struct sockaddr_storage peer;
        socklen_t size = sizeof peer;
        char host[NI_MAXHOST];
        if (getpeername(descriptor, (struct sockaddr *)&peer, &size) != 0 ||
            getnameinfo((struct sockaddr *)&peer, size, host, sizeof host, NULL, 0, NI_NUMERICHOST))
            continue;
        const char *mapped = strrchr(host, ':'); /* gRPC prefers ::ffff:A.B.C.D */
        if (strstr(address, mapped ? mapped + 1 : host))
            shutdown(descriptor, SHUT_RDWR);
    }
}

START_TEST(promise_3_a_guarded_cluster_applies_each_push_once_through_a_partition)
{
    start_guarded_cluster();
    paramd_variable *wholes[SHARDS];
    for (unsigned shard = 0; shard < SHARDS; shard++)
        wholes[shard] = create_on(shard);
    start_workers();
    await_timed_saves(1);

    const struct push_counts *hurried = ledger_counts(ledger, 0, LEDGER_SPARSE);
    network_plug(CUT_SHARD, false);
    uint64_t unknown_before = hurried->unknown;
    unsigned probes = 0;
    for (; probes < 2 || hurried->unknown == unknown_before; probes++)
        assert_cut_off(wholes);
    give_up_connections_to(cluster.address[CUT_SHARD]);
    network_plug(CUT_SHARD, true);

    /* The first may have begun before the partition. */
    await_timed_saves(2);
    stop_workers();
    for (enum ledger_kind kind = 0; kind < LEDGER_KINDS; kind++) {
        struct audit audit;
        assert_ok(ledger_audit(ledger, client, kind, &audit, &last_error));
        ck_assert_uint_eq(audit.wrong, 0);
        ck_assert_uint_gt(audit.exact_cells, 0);
    }
    for (unsigned shard = 0; shard < SHARDS; shard++) {
        double *count = pull(wholes[shard], ALL_ROWS, NULL);
        ck_assert(shard == CUT_SHARD ? *count <= probes : *count == probes);
        free(count);
    }
    ledger_free(ledger);
    stop();
}
END_TEST

static const char *const exposed[] = {FIRST_HOST, "0.0.0.0", "[::]"};

/* `flags` ends with NULL if it has fewer than four. */
static void assert_refused(const char *flag, const char *host, const char *const flags[4],
                           const char *lack)
{
    test_address address;
    snprintf(address, sizeof address, "%s:7471", host);
    /* With that data-dir it exits even if it accepts the address, though not with 2. */
    struct process_output output =
        process_run((const char *[]){paramd, "--data-dir=/dev/null", flag, address, flags[0],
                                     flags[1], flags[2], flags[3], NULL});
    ck_assert_int_eq(output.status, 2);
    assert_contains(output.err, address);
    assert_contains(output.err, lack);
    assert_contains(output.err, "--insecure");
    process_output_free(&output);
}

START_TEST(listening_beyond_loopback_takes_both_tls_and_authentication)
{
    make_credentials();
    network_enter(0);
    const char *const flags[] = {"--listen", "--metrics"};
    for (size_t i = 0; i < COUNT(flags); i++) {
        assert_refused(flags[i], exposed[_i], (const char *[4]){NULL}, "or authentication");
        assert_refused(flags[i], exposed[_i],
                       (const char *[4]){"--admin-token-file", files.admin_token}, "no TLS");
        assert_refused(
            flags[i], exposed[_i],
            (const char *[4]){"--tls-cert", files.shard_cert, "--tls-key", files.shard_key},
            "no authentication");
    }
}
END_TEST

static bool accepts_connections(struct sockaddr_in address)
{
    int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool accepted = connect(probe, (struct sockaddr *)&address, sizeof address) == 0;
    close(probe);
    return accepted;
}

START_TEST(insecure_lets_another_host_in)
{
    char listen[64];
    char metrics[64];
    snprintf(listen, sizeof listen, "--listen=%s:7470", exposed[_i]);
    snprintf(metrics, sizeof metrics, "--metrics=%s:7471", exposed[_i]);
    const char *argv[] = {paramd, "--insecure", listen, metrics, NULL};
    network_enter(0);
    cluster = (struct test_cluster){1, .address = {FIRST_HOST ":7470"},
                                    .pid = {process_start(argv, -1, -1)}};
    network_enter(CLIENT_HOST);
    client = cluster_connect(&cluster, &(struct paramd_connect_options){PATIENT_SECONDS});
    ck_assert(
        accepts_connections((struct sockaddr_in){AF_INET, htons(7471), {inet_addr(FIRST_HOST)}}));
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    if (!network_isolate()) {
        puts("skipped: network namespaces with a bridge cannot be made here");
        exit(EXIT_SKIPPED);
    }
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, promise_3_a_guarded_cluster_applies_each_push_once_through_a_partition);
    tcase_add_loop_test(tests, listening_beyond_loopback_takes_both_tls_and_authentication, 0,
                        COUNT(exposed));
    tcase_add_loop_test(tests, insecure_lets_another_host_in, 0, COUNT(exposed));
}
