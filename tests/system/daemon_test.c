/* The daemon as a process among others: signals, ports, keepalives, proxies and fellow shards. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/support/relay.h"
#include "tests/support/suite.h"

static const char program[] = BUILT("paramd");

static struct test_cluster cluster;

static enum paramd_code create_row(paramd_client *client, int64_t width, paramd_variable **row)
{
    return paramd_create(
        client, &(struct paramd_definition){"row", .shape = (int64_t[]){1, width}, .rank = 2}, row,
        &last_error);
}

/* Its buffer is `*values`, for the caller to free. */
static paramd_ticket *start_pull(paramd_client *client, paramd_variable *row, double timeout,
                                 void **values)
{
    size_t width = paramd_variable_width(row);
    *values = calloc(width, sizeof(float));
    struct paramd_pull_item item = {row, .values = *values, .count = width};
    struct paramd_batch batch = {.pulls = &item, .pull_count = 1, .timeout = timeout};
    paramd_ticket *ticket;
    assert_ok(paramd_start(client, &batch, &ticket, &last_error));
    return ticket;
}

static void assert_port_is_free(const struct test_cluster *stopped)
{
    close(listen_at(stopped->listen[0]));
}

START_TEST(sigterm_ends_the_daemon_despite_an_idle_stream_and_a_blocked_call)
{
    struct relayed_cluster relayed;
    relayed_plan(&relayed, 1, NULL);
    relayed_start(&relayed);
    paramd_client *idle = cluster_connect(&relayed.shards, NULL);
    paramd_client *blocked = cluster_connect(&relayed.shards, NULL);
    paramd_variable *row;
    assert_ok(create_row(blocked, 8, &row));
    relay_mute_after(relayed.relays[0], RELAY_REPLIES, 0);
    void *values;
    paramd_ticket *ticket = start_pull(blocked, row, 2, &values);
    while (!relay_faults(relayed.relays[0]))
        usleep(1000);

    cluster_stop_shard(&relayed.shards, 0);
    assert_port_is_free(&relayed.shards);
    assert_fails(paramd_wait(ticket, &last_error), PARAMD_TIMEOUT, "shard 0");
    free(values);
    paramd_close(blocked);
    paramd_close(idle);
    relayed_stop(&relayed);
}
END_TEST

/* Each reply is far larger than the socket buffers, and the next request is always waiting. */
static void pull_until_killed(void)
{
    paramd_client *client = cluster_connect(&cluster, NULL);
    paramd_variable *row;
    void *values;
    assert_ok(create_row(client, 1 << 23, &row));
    for (int i = 0; i < 8; i++)
        start_pull(client, row, 0, &values);
    pause();
    _exit(0);
}

static void wait_for_a_pull(void)
{
    paramd_client *observer = cluster_connect(&cluster, NULL);
    for (bool pulled = false; !pulled; usleep(1000)) {
        struct paramd_cluster_status *status;
        assert_ok(paramd_status(observer, &status, &last_error));
        pulled = status->shards[0]->rows_pulled;
        paramd_free(status);
    }
    paramd_close(observer);
}

START_TEST(sigterm_ends_the_daemon_despite_a_client_that_has_stopped_reading)
{
    cluster_start(&cluster, 1, NULL);
    pid_t reader = fork();
    ck_assert_int_ge(reader, 0);
    if (!reader)
        pull_until_killed();
    wait_for_a_pull();
    kill(reader, SIGSTOP);
    usleep(300000); /* for the buffers to fill */
    double before = clock_now();
    cluster_stop(&cluster);
    ck_assert_double_lt(clock_now() - before, 25); /* keepalive would take 40 s */
    assert_port_is_free(&cluster);
    kill(reader, SIGKILL);
    process_wait(reader);
}
END_TEST

struct keepalive_pair {
    const char *shard_seconds;
    double client_seconds;
    bool silent_call; /* its shard is stopped with a call open; the others are idle */
    unsigned connections;
    struct relayed_cluster relayed;
    paramd_client *client;
    paramd_variable *row;
    paramd_ticket *ticket;
    void *values;
};

static void fall_silent(struct keepalive_pair *pair)
{
    relayed_plan(&pair->relayed, 1, (const char *[]){"--keepalive", pair->shard_seconds, NULL});
    relayed_start(&pair->relayed);
    struct paramd_connect_options options = {.timeout = 100, .keepalive = pair->client_seconds};
    pair->client = cluster_connect(&pair->relayed.shards, &options);
    assert_ok(create_row(pair->client, 8, &pair->row));
    pair->connections = relay_connections(pair->relayed.relays[0]);
    if (!pair->silent_call)
        return;
    kill(pair->relayed.shards.pid[0], SIGSTOP);
    waitpid(pair->relayed.shards.pid[0], NULL, WUNTRACED);
    pair->ticket = start_pull(pair->client, pair->row, 0, &pair->values);
}

/* The client would hide a cut by connecting again, so the relay's count is what tells. */
static void assert_never_cut(struct keepalive_pair *pair)
{
    if (pair->silent_call)
        kill(pair->relayed.shards.pid[0], SIGCONT);
    else
        pair->ticket = start_pull(pair->client, pair->row, 0, &pair->values);
    assert_ok(paramd_wait(pair->ticket, &last_error));
    ck_assert_uint_eq(relay_connections(pair->relayed.relays[0]), pair->connections);
    free(pair->values);
    paramd_close(pair->client);
    relayed_stop(&pair->relayed);
}

START_TEST(silence_outlasts_six_keepalive_periods_whatever_each_end_is_set_to)
{
    struct keepalive_pair pairs[] = {{"1", 1}, {"1", 600}, {"600", 0.1}, {"1", 1, true}};
    for (size_t i = 0; i < COUNT(pairs); i++)
        fall_silent(&pairs[i]);
    usleep(6500000);
    for (size_t i = 0; i < COUNT(pairs); i++)
        assert_never_cut(&pairs[i]);
}
END_TEST

START_TEST(a_second_daemon_on_a_port_says_that_it_is_taken)
{
    cluster_start(&cluster, 1, NULL);
    paramd_client *client = cluster_connect(&cluster, NULL);
    struct process_output second =
        process_run((const char *[]){program, "--listen", cluster.listen[0], NULL});
    ck_assert_int_eq(second.status, 1);
    assert_contains(second.err, cluster.listen[0]);
    assert_contains(second.err, "the port is taken");
    process_output_free(&second);
    assert_ok(create_row(client, 8, NULL));
    paramd_close(client);
    cluster_stop(&cluster);
}
END_TEST

START_TEST(proxy_variables_are_ignored)
{
    static const char *const names[] = {"grpc_proxy",  "https_proxy", "http_proxy",
                                        "HTTPS_PROXY", "HTTP_PROXY",  "all_proxy"};
    test_address address;
    free_address(address);
    struct pollfd proxy = {listen_at(address), POLLIN};
    char url[64];
    snprintf(url, sizeof url, "http://%s", address);
    for (size_t i = 0; i < COUNT(names); i++)
        setenv(names[i], url, 1);
    unsetenv("no_proxy");
    unsetenv("no_grpc_proxy");

    cluster_start(&cluster, 2, NULL);
    paramd_client *client = cluster_connect(&cluster, NULL);
    assert_ok(create_row(client, 8, NULL));
    ck_assert_int_eq(poll(&proxy, 1, 0), 0);
    paramd_close(client);
    cluster_stop(&cluster);
}
END_TEST

static const char *const disagreements[] = {
    "its cluster-name is 'other', not 'paramd'", "its cluster has shard 0 at",
    "it says that it is shard 0", "its cluster has 3 shards, not 2"};

/* Starts shard 1 with settings of its own. Shard 0 keeps the cluster's. */
static void start_dissenter(size_t disagreement)
{
    struct test_cluster own = cluster;
    size_t index = 1;
    if (disagreement == 0) {
        own.flags[0] = "--cluster-name";
        own.flags[1] = "other";
    } else if (disagreement == 1) {
        free_address(own.address[0]);
    } else if (disagreement == 2) {
        memcpy(own.listen[index = 0], cluster.listen[1], sizeof(test_address));
    } else {
        free_address(own.address[own.shard_count++]);
    }
    cluster_start_shard(&own, index);
    cluster.pid[1] = own.pid[index];
}

static void assert_disagrees(enum paramd_code code, size_t disagreement)
{
    assert_fails(code, PARAMD_MISMATCH, disagreements[disagreement]);
    assert_contains(last_error.message, cluster.address[1]);
    ck_assert_int_eq(last_error.shard, 1);
}

START_TEST(a_shard_that_disagrees_is_reported_and_never_used)
{
    cluster_plan(&cluster, 2, NULL);
    cluster_start_shard(&cluster, 0);
    start_dissenter(_i);
    paramd_client *client;
    assert_disagrees(paramd_connect(cluster.address[0], NULL, &client, &last_error), _i);

    client = cluster_connect(&cluster, &(struct paramd_connect_options){.lazy = true});
    assert_disagrees(create_row(client, 8, NULL), _i);
    assert_disagrees(paramd_drop(client, "row", &last_error), _i);
    ck_assert_int_ne(last_error.outcome, PARAMD_MAYBE_APPLIED);
    struct paramd_cluster_status *status;
    assert_ok(paramd_status(client, &status, &last_error));
    ck_assert_int_eq(status->shards[0]->code, PARAMD_OK);
    ck_assert_int_eq(status->shards[1]->code, PARAMD_MISMATCH);
    paramd_free(status);

    cluster_stop_shard(&cluster, 1);
    cluster_start_shard(&cluster, 1);
    assert_ok(create_row(client, 8, NULL));
    paramd_close(client);
    cluster_stop(&cluster);
}
END_TEST

START_TEST(a_client_that_names_its_cluster_refuses_another)
{
    cluster_start(&cluster, 1, (const char *[]){"--cluster-name", "staging", NULL});
    struct paramd_connect_options options = {.cluster_name = "live"};
    paramd_client *client;
    assert_fails(paramd_connect(cluster.address[0], &options, &client, &last_error),
                 PARAMD_MISMATCH, "'staging', not 'live'");
    cluster_stop(&cluster);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, sigterm_ends_the_daemon_despite_an_idle_stream_and_a_blocked_call);
    tcase_add_test(tests, sigterm_ends_the_daemon_despite_a_client_that_has_stopped_reading);
    tcase_add_test(tests, silence_outlasts_six_keepalive_periods_whatever_each_end_is_set_to);
    tcase_add_test(tests, a_second_daemon_on_a_port_says_that_it_is_taken);
    tcase_add_test(tests, proxy_variables_are_ignored);
    tcase_add_loop_test(tests, a_shard_that_disagrees_is_reported_and_never_used, 0,
                        COUNT(disagreements));
    tcase_add_test(tests, a_client_that_names_its_cluster_refuses_another);
}
