/* gRPC's own log never reaches standard error as it is, though its versions direct it differently.
 */
#include "config.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/credentials.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch.h"

/* From now on. Daemons that are started later write there too. */
static FILE *capture_standard_error(void)
{
    int fd = memfd_create("stderr", MFD_CLOEXEC);
    ck_assert_int_eq(dup2(fd, STDERR_FILENO), STDERR_FILENO);
    return fdopen(fd, "r");
}

/* TLS against a shard that has none, of which gRPC complains at both ends. */
static void fail_a_handshake(void)
{
    char *dir = scratch_make(NULL);
    struct test_credentials made;
    credentials_make(&made, dir);
    struct paramd_connect_options options = credentials_options(&made, NULL);
    options.timeout = 1;
    paramd_client *other;
    ck_assert(paramd_connect(cluster.address[0], &options, &other, &last_error) != PARAMD_OK);
    scratch_remove(dir);
}

START_TEST(the_library_prints_nothing)
{
    start(1, NULL);
    FILE *printed = capture_standard_error();
    fail_a_handshake();
    cluster_stop(&cluster); /* under a connected client */
    paramd_close(client);

    char line[1024];
    rewind(printed);
    ck_assert_msg(!fgets(line, sizeof line, printed), "it printed: %s", line);
}
END_TEST

START_TEST(the_daemon_writes_the_lines_of_grpc_in_its_own_format)
{
    FILE *printed = capture_standard_error();
    setenv("GRPC_VERBOSITY", "debug", 1);
    cluster_start(&cluster, 1, (const char *[]){"--log-format", "json", NULL});
    unsetenv("GRPC_VERBOSITY");
    client = cluster_connect(&cluster, NULL);
    stop();

    bool has_grpc_line = false;
    rewind(printed);
    for (char line[1 << 16]; fgets(line, sizeof line, printed);) {
        json_t *event = json_loads(line, 0, NULL);
        ck_assert_msg(event, "this is not JSON: %.1000s", line);
        json_decref(event);
        has_grpc_line |= strstr(line, "\"gRPC: ") != NULL;
    }
    ck_assert(has_grpc_line);
}
END_TEST

void add_tests(TCase *tests)
{
#if defined PRIVATE_GRPC || defined GRPC_LOGS_THROUGH_ABSEIL
    const bool library_silences_grpc = true;
#else
    const bool library_silences_grpc = false;
#endif
    if (library_silences_grpc)
        tcase_add_test(tests, the_library_prints_nothing);
    tcase_add_test(tests, the_daemon_writes_the_lines_of_grpc_in_its_own_format);
}
