/* No call waits for ever, whatever its shards do. */
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/limits.h"
#include "tests/support/cluster.h"
#include "tests/support/suite.h"

enum { SMALL = 64, LARGE = 12 << 20 };

static const struct paramd_connect_options impatient = {.timeout = 0.3};

static struct test_cluster cluster;
static paramd_client *client;
static paramd_variable *vector;
static float ones[SMALL];

static void start(size_t shards, int64_t length)
{
    for (size_t i = 0; i < SMALL; i++)
        ones[i] = 1;
    cluster_start(&cluster, shards, NULL);
    client = cluster_connect(&cluster, NULL);
    struct paramd_definition definition = {
        "vector", PARAMD_FLOAT32, &length, 1, .rule = "sgd", .layout = PARAMD_LAYOUT_SPREAD};
    assert_ok(paramd_create(client, &definition, &vector, &last_error));
}

static void stop(void)
{
    paramd_close(client);
    cluster_stop(&cluster);
}

static void freeze(size_t shard)
{
    kill(cluster.pid[shard], SIGSTOP);
    ck_assert_int_eq(waitpid(cluster.pid[shard], NULL, WUNTRACED), cluster.pid[shard]);
}

static void thaw(size_t shard)
{
    kill(cluster.pid[shard], SIGCONT);
}

static paramd_ticket *start_push(const float *gradient, double timeout)
{
    struct paramd_push_item item = {vector, .gradient = gradient,
                                    .count = paramd_variable_rows(vector), .has_lr = true, .lr = 1};
    paramd_ticket *ticket;
    assert_ok(paramd_start(client, &(struct paramd_batch){&item, 1, .timeout = timeout}, &ticket,
                           &last_error));
    return ticket;
}

static enum paramd_code pull_first(paramd_client *through, float *values, double timeout)
{
    paramd_variable *own = vector;
    if (through != client)
        assert_ok(paramd_open(through, "vector", &own, &last_error));
    struct paramd_pull_item item = {own, paramd_range(0, SMALL), values, SMALL};
    struct paramd_batch batch = {.pulls = &item, .pull_count = 1, .timeout = timeout};
    return paramd_run(through, &batch, &last_error);
}

static void assert_pushes_applied(int pushes)
{
    float values[SMALL];
    assert_ok(pull_first(client, values, 0));
    for (size_t i = 0; i < SMALL; i++)
        ck_assert_float_eq(values[i], (float)-pushes);
}

/* Far from the timeouts that calls are given, and from the client's 30 s and keepalive's 40 s. */
enum { SOON_SECONDS = 20 };

static void assert_push_times_out(const float *gradient, double timeout)
{
    char message[32];
    snprintf(message, sizeof message, "no answer in %g s", timeout);
    double before = clock_now();
    paramd_ticket *ticket = start_push(gradient, timeout);
    double started = clock_now();
    assert_fails(paramd_wait(ticket, &last_error), PARAMD_TIMEOUT, message);
    ck_assert_double_ge(clock_now() - before, timeout);
    ck_assert_double_lt(clock_now() - started, timeout + SOON_SECONDS);
}

static void assert_outcome_unknown_on(int shard)
{
    ck_assert_int_eq(last_error.shard, shard);
    ck_assert_int_eq(last_error.outcome, PARAMD_MAYBE_APPLIED);
    assert_contains(last_error.message, cluster.address[shard]);
    assert_contains(last_error.message, "may or may not have been applied");
}

START_TEST(promise_7_a_stopped_shard_times_out_by_name_and_works_again_once_continued)
{
    for (double timeout = 0.5;; timeout = doubled(timeout)) {
        start(2, SMALL);
        freeze(1);
        double before = clock_now();
        assert_push_times_out(ones, timeout);
        /* On a slow machine it is late, or shard 0 has not answered either. */
        if (clock_now() - before < timeout + fmin(timeout / 2, 2) && last_error.shard == 1)
            break;
        thaw(1);
        stop();
    }
    assert_outcome_unknown_on(1);
    thaw(1);
    assert_ok(paramd_wait(start_push(ones, 0), &last_error));
    assert_pushes_applied(2);
    stop();
}
END_TEST

START_TEST(promise_7_a_push_that_fills_the_socket_times_out_and_close_does_not_wait)
{
    float *gradient = calloc(LARGE, sizeof *gradient);
    for (double timeout = 1;; timeout = doubled(timeout)) {
        start(1, LARGE);
        freeze(0);
        assert_push_times_out(gradient, timeout);
        if (last_error.outcome != PARAMD_NOT_APPLIED) /* else no part of it had been sent yet */
            break;
        thaw(0);
        stop();
    }
    assert_outcome_unknown_on(0);
    free(gradient);
    double before = clock_now();
    paramd_close(client);
    ck_assert_double_lt(clock_now() - before, SOON_SECONDS);
    thaw(0);
    cluster_stop(&cluster);
}
END_TEST

START_TEST(promise_7_a_client_recovers_from_a_full_socket_without_the_freed_gradient)
{
    start(1, LARGE);
    freeze(0);
    float *gradient = calloc(LARGE, sizeof *gradient);
    assert_fails(paramd_wait(start_push(gradient, 0.5), &last_error), PARAMD_TIMEOUT, "shard 0");
    free(gradient);
    thaw(0);
    assert_pushes_applied(0);
    stop();
}
END_TEST

/* False if the machine was too slow for that timeout. */
static bool create_twice(size_t frozen, double timeout)
{
    paramd_client *creator = cluster_connect(
        &cluster, &(struct paramd_connect_options){.timeout = timeout, .connect_timeout = 120});
    const struct paramd_definition scalar = {"scalar"};
    freeze(frozen);
    assert_fails(paramd_create(creator, &scalar, NULL, &last_error), PARAMD_TIMEOUT, "no answer");
    thaw(frozen);
    struct paramd_description *description;
    enum paramd_code code = paramd_describe(creator, "scalar", &description, &last_error);
    if (code != PARAMD_TIMEOUT) {
        assert_fails(code, PARAMD_NOT_FOUND, "no variable 'scalar'");
        code = paramd_create(creator, &scalar, NULL, &last_error);
    }
    if (code != PARAMD_TIMEOUT)
        assert_ok(code);
    paramd_close(creator);
    return code == PARAMD_OK;
}

/* The first try's request arrives late, and must not leave the variable held against the second. */
START_TEST(a_create_that_timed_out_can_be_tried_again_at_once)
{
    for (double timeout = 1;; timeout = doubled(timeout)) {
        start(2, SMALL);
        bool in_time = create_twice((size_t)_i, timeout);
        stop();
        if (in_time)
            break;
    }
}
END_TEST

static void *pull_briefly(void *code)
{
    float values[SMALL];
    *(enum paramd_code *)code = pull_first(client, values, 0.2);
    return NULL;
}

static void *wait_for(void *ticket)
{
    paramd_done(ticket, 100);
    return NULL;
}

START_TEST(promise_7_each_thread_keeps_its_own_deadline)
{
    start(1, SMALL);
    freeze(0);
    paramd_ticket *patient = start_push(ones, 100);
    pthread_t waiter;
    pthread_t pullers[4];
    enum paramd_code codes[COUNT(pullers)];
    ck_assert_int_eq(pthread_create(&waiter, NULL, wait_for, patient), 0);
    for (size_t i = 0; i < COUNT(pullers); i++)
        ck_assert_int_eq(pthread_create(&pullers[i], NULL, pull_briefly, &codes[i]), 0);
    for (size_t i = 0; i < COUNT(pullers); i++) {
        pthread_join(pullers[i], NULL);
        ck_assert_int_eq(codes[i], PARAMD_TIMEOUT);
    }
    thaw(0);
    pthread_join(waiter, NULL);
    assert_ok(paramd_wait(patient, &last_error));
    assert_pushes_applied(1);
    stop();
}
END_TEST

START_TEST(cancel_ends_a_ticket_that_another_thread_waits_for)
{
    start(1, SMALL);
    freeze(0);
    paramd_ticket *ticket = start_push(ones, 100);
    pthread_t waiter;
    ck_assert_int_eq(pthread_create(&waiter, NULL, wait_for, ticket), 0);
    ck_assert(!paramd_done(ticket, 0));
    ck_assert(!paramd_done(ticket, 0.1));
    paramd_cancel(ticket);
    ck_assert(paramd_done(ticket, 0));
    pthread_join(waiter, NULL);
    assert_fails(paramd_wait(ticket, &last_error), PARAMD_CANCELLED, "cancelled");
    ck_assert_int_eq(last_error.outcome, PARAMD_MAYBE_APPLIED);
    thaw(0);

    ticket = start_push(ones, 0);
    ck_assert(paramd_done(ticket, 30));
    paramd_cancel(ticket); /* too late to matter */
    assert_ok(paramd_wait(ticket, &last_error));
    stop();
}
END_TEST

/* There are more than the resend window holds, so the client must read replies to send the last. */
START_TEST(tickets_advance_while_nobody_waits)
{
    enum { TICKETS = 2 * LIMIT_RESEND_WINDOW };
    start(1, SMALL);
    paramd_client *observer = cluster_connect(&cluster, NULL);
    paramd_ticket *tickets[TICKETS];
    freeze(0);
    for (size_t i = 0; i < TICKETS; i++)
        tickets[i] = start_push(ones, 200);
    thaw(0);
    float seen[SMALL] = {0};
    for (double limit = clock_now() + 120; seen[0] > -TICKETS && clock_now() < limit; usleep(10000))
        assert_ok(pull_first(observer, seen, 0));
    ck_assert_float_eq(seen[0], -TICKETS);
    for (size_t i = 0; i < TICKETS; i++)
        assert_ok(paramd_wait(tickets[i], &last_error));
    paramd_close(observer);
    stop();
}
END_TEST

START_TEST(promise_7_unfinished_calls_have_a_limit)
{
    static paramd_ticket *tickets[LIMIT_CLIENT_CALLS];
    start(1, SMALL);
    freeze(0);
    for (size_t i = 0; i < COUNT(tickets); i++)
        tickets[i] = start_push(ones, 200);
    assert_fails(paramd_wait(start_push(ones, 0), &last_error), PARAMD_EXHAUSTED, "at most 4096");
    ck_assert_int_eq(last_error.outcome, PARAMD_NOT_APPLIED);
    thaw(0);
    for (size_t i = 0; i < COUNT(tickets); i++)
        assert_ok(paramd_wait(tickets[i], &last_error));
    assert_pushes_applied(LIMIT_CLIENT_CALLS);
    stop();
}
END_TEST

static void *connect_to_cluster(void *unused)
{
    (void)unused;
    return cluster_connect(&cluster, NULL);
}

START_TEST(connect_waits_for_a_cluster_that_is_still_starting)
{
    cluster_plan(&cluster, 2, NULL);
    pthread_t thread;
    void *connected;
    ck_assert_int_eq(pthread_create(&thread, NULL, connect_to_cluster, NULL), 0);
    for (size_t shard = 0; shard < 2; shard++) {
        usleep(500000);
        ck_assert_int_ne(pthread_tryjoin_np(thread, &connected), 0);
        cluster_start_shard(&cluster, shard);
    }
    pthread_join(thread, &connected);
    client = connected;
    stop();
}
END_TEST

START_TEST(promise_7_connect_gives_up_and_names_the_address)
{
    cluster_plan(&cluster, 1, NULL);
    assert_fails(paramd_connect(cluster.address[0], &impatient, &client, &last_error),
                 PARAMD_TIMEOUT, cluster.address[0]);
    ck_assert_ptr_null(client);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests,
                   promise_7_a_stopped_shard_times_out_by_name_and_works_again_once_continued);
    tcase_add_test(tests, promise_7_a_push_that_fills_the_socket_times_out_and_close_does_not_wait);
    tcase_add_test(tests,
                   promise_7_a_client_recovers_from_a_full_socket_without_the_freed_gradient);
    tcase_add_test(tests, promise_7_each_thread_keeps_its_own_deadline);
    tcase_add_test(tests, promise_7_unfinished_calls_have_a_limit);
    tcase_add_test(tests, promise_7_connect_gives_up_and_names_the_address);
    tcase_add_loop_test(tests, a_create_that_timed_out_can_be_tried_again_at_once, 0, 2);
    tcase_add_test(tests, cancel_ends_a_ticket_that_another_thread_waits_for);
    tcase_add_test(tests, tickets_advance_while_nobody_waits);
    tcase_add_test(tests, connect_waits_for_a_cluster_that_is_still_starting);
}
