/* libparamd and paramctl against clusters with TLS and tokens. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/credentials.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch.h"

static char *dir;
static struct test_credentials made;

static void make_files(void)
{
    dir = scratch_make(NULL);
    credentials_make(&made, dir);
}

static void remove_files(void)
{
    scratch_remove(dir);
}

static paramd_client *connect_as(const char *token_file)
{
    struct paramd_connect_options options = credentials_options(&made, token_file);
    return cluster_connect(&cluster, &options);
}

/* Two shards with mutual TLS and tokens, and a worker's client with the variable "w". */
static paramd_variable *start_guarded(const char *save_every)
{
    cluster_start(&cluster, 2,
                  (const char *[]){TLS_FLAGS(&made), TOKEN_FLAGS(&made), "--tls-client-ca", made.ca,
                                   "--data-dir", dir, "--save-every", save_every, NULL});
    client = connect_as(made.worker_token);
    return create(DEFINITION("w", SHAPE(2), .rule = "sgd", OPTIONS({"lr", 1}),
                             .layout = PARAMD_LAYOUT_SPREAD));
}

static enum paramd_code try_to_connect(struct paramd_connect_options options, double timeout)
{
    paramd_client *other;
    options.timeout = timeout;
    enum paramd_code code = paramd_connect(cluster.address[0], &options, &other, &last_error);
    paramd_close(other);
    return code;
}

/* The error has its hint once a handshake has failed, which may take longer than the timeout. */
static void assert_handshake_fails(struct paramd_connect_options options, const char *hint)
{
    for (double timeout = 0.5;; timeout = doubled(timeout)) {
        ck_assert_int_eq(try_to_connect(options, timeout), PARAMD_TIMEOUT);
        if (strstr(last_error.message, hint))
            return;
    }
}

START_TEST(each_role_does_its_own_work_and_no_more)
{
    paramd_variable *w = start_guarded("never");
    paramd_group *group; /* it has a connection of its own, as a replica does */
    assert_ok(paramd_join(client, &(struct paramd_group_options){"train", .size = 1}, &group,
                          &last_error));
    assert_ok(paramd_leave(group, &last_error));
    push(w, ALL_ROWS, VALUES(1, 2));
    assert_fails(paramd_drop(client, "w", &last_error), PARAMD_FORBIDDEN, "takes the admin role");
    assert_fails(paramd_save(client, "x", NULL, &last_error), PARAMD_FORBIDDEN, "a worker's");
    paramd_close(client);

    client = connect_as(made.reader_token);
    assert_ok(paramd_open(client, "w", &w, &last_error));
    struct paramd_push_item item = {w, ALL_ROWS, (float[]){1, 1}, 2};
    assert_fails(paramd_push(client, &item, 1, &last_error), PARAMD_FORBIDDEN, "Push");
    ck_assert_int_eq(last_error.outcome, PARAMD_NOT_APPLIED);
    assert_rows(w, ALL_ROWS, VALUES(-1, -2), 0);
    paramd_close(client);

    client = connect_as(made.admin_token);
    assert_ok(paramd_save(client, "x", NULL, &last_error));
    assert_ok(paramd_drop(client, "w", &last_error));
    stop();
}
END_TEST

START_TEST(a_client_that_is_turned_away_is_told_what_it_lacks)
{
    start_guarded("never");
    struct paramd_connect_options options = credentials_options(&made, NULL);
    assert_fails(try_to_connect(options, 120), PARAMD_UNAUTHENTICATED, "takes a token");
    options.cert_file = NULL;
    assert_fails(try_to_connect(options, 120), PARAMD_INVALID, "a certificate and its key");
    options.key_file = NULL;
    assert_handshake_fails(options, "client certificate");
    options.ca_file = made.client_cert;
    assert_handshake_fails(options, "the CA file's authority");
    options.ca_file = NULL;
    assert_handshake_fails(options, "needs a CA file");
    stop();
}
END_TEST

START_TEST(the_environment_gives_what_the_options_do_not)
{
    start_guarded("never");
    setenv("PARAMD_CA_FILE", made.ca, true);
    setenv("PARAMD_CERT_FILE", made.client_cert, true);
    setenv("PARAMD_KEY_FILE", made.client_key, true);
    setenv("PARAMD_TOKEN_FILE", made.reader_token, true);
    assert_fails(try_to_connect((struct paramd_connect_options){.token_file = ""}, 120),
                 PARAMD_UNAUTHENTICATED, "has none");
    static const char program[] = BUILT("paramctl");
    const char *argv[] = {program, "--timeout=60", "--server", cluster.address[1], "drop", "w",
                          NULL,    NULL,           NULL};
    struct process_output as_reader = process_run(argv);
    assert_contains(as_reader.err, "a reader's");
    argv[6] = "--token-file";
    argv[7] = made.admin_token;
    struct process_output as_admin = process_run(argv);
    ck_assert_msg(as_admin.status == 0, "%s", as_admin.err);
    process_output_free(&as_reader);
    process_output_free(&as_admin);
    stop();
}
END_TEST

static double newest_timed_save(void)
{
    struct paramd_checkpoint_listing *listing;
    assert_ok(paramd_checkpoints(client, &listing, &last_error));
    double time = listing->count ? listing->checkpoints[listing->count - 1]->time : 0;
    paramd_free(listing);
    return time;
}

static void wait_for_timed_save(void)
{
    for (double before = newest_timed_save(); newest_timed_save() == before;)
        usleep(20000);
}

START_TEST(a_running_client_and_the_timed_saves_ride_through_new_credentials)
{
    paramd_variable *w = start_guarded("0.2");
    push(w, ALL_ROWS, VALUES(1, 1));
    wait_for_timed_save();
    credentials_make(&made, dir);
    for (size_t shard = 0; shard < cluster.shard_count; shard++)
        kill(cluster.pid[shard], SIGHUP);
    paramd_close(connect_as(made.reader_token)); /* it waits until both have reloaded */
    push(w, ALL_ROWS, VALUES(1, 1));
    assert_rows(w, ALL_ROWS, VALUES(-2, -2), 0);
    wait_for_timed_save();
    wait_for_timed_save();
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, make_files, remove_files);
    tcase_add_test(tests, each_role_does_its_own_work_and_no_more);
    tcase_add_test(tests, a_client_that_is_turned_away_is_told_what_it_lacks);
    tcase_add_test(tests, the_environment_gives_what_the_options_do_not);
    tcase_add_test(tests, a_running_client_and_the_timed_saves_ride_through_new_credentials);
}
