/* A shard whose name leaves DNS and comes back, as a pod's does. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/soak/network.h"
#include "tests/soak/network_resolver.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch.h"

enum { OLD_HOST, NEW_HOST, CLIENT_HOST };

/* Less than the 75 s for which gRPC 1.51 waits for the answer to one lookup. */
enum { PATIENT_SECONDS = 60 };

static const char paramd[] = BUILT("paramd");
static char *directory;
static paramd_variable *counter;

static void start_shard_on(unsigned host)
{
    network_enter(host);
    const char *argv[] = {paramd,       "--insecure", "--listen=0.0.0.0:7470",
                          "--data-dir", directory,    NULL};
    cluster.pid[0] = process_start(argv, -1, -1);
    network_enter(CLIENT_HOST);
}

static void set_up(void)
{
    directory = scratch_make(NULL);
    network_build();
    cluster = (struct test_cluster){1, .address = {"shard.test:7470"}};
    start_shard_on(OLD_HOST);
    resolver_start();
    resolver_publish(NETWORK_PREFIX "1");
    client = cluster_connect(&cluster, &(struct paramd_connect_options){PATIENT_SECONDS});
    counter = create(DEFINITION("counter", SHAPE(1), .rule = "sgd", OPTIONS({"lr", 1})));
}

static void tear_down(void)
{
    stop();
    resolver_stop();
    scratch_remove(directory);
}

static void lose_shard_and_name(bool silently)
{
    resolver_withdraw(silently);
    cluster_stop_shard(&cluster, 0);
    struct paramd_pull_item item = {counter, .values = &(float){0}, .count = 1};
    struct paramd_batch batch = {.pulls = &item, .pull_count = 1, .timeout = 0.1};
    while (!resolver_misses())
        assert_fails(paramd_run(client, &batch, &last_error), PARAMD_TIMEOUT, "shard.test");
}

static void assert_shard_found(void)
{
    push(counter, ALL_ROWS, VALUES(-1));
    assert_rows(counter, ALL_ROWS, VALUES(1), 0);
}

/* A lookup with no answer holds gRPC up as its backoff would after an outage too long for a test.
 */
START_TEST(a_client_finds_a_shard_whose_name_is_back_with_another_address)
{
    lose_shard_and_name(_i);
    network_plug(OLD_HOST, false);
    start_shard_on(NEW_HOST);
    resolver_publish(NETWORK_PREFIX "2");
    assert_shard_found();
}
END_TEST

START_TEST(a_client_finds_a_shard_at_its_old_address_while_the_name_is_missing)
{
    lose_shard_and_name(_i);
    start_shard_on(OLD_HOST);
    assert_shard_found();
}
END_TEST

void add_tests(TCase *tests)
{
    if (!network_isolate() || !resolver_isolate()) {
        puts("skipped: network and mount namespaces cannot be made here");
        exit(EXIT_SKIPPED);
    }
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_client_finds_a_shard_whose_name_is_back_with_another_address, 0,
                        2);
    tcase_add_loop_test(tests, a_client_finds_a_shard_at_its_old_address_while_the_name_is_missing,
                        0, 2);
}
