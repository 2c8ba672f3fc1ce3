/* A GPU shard when there is no GPU, when it is full, and when it fails. */
#include <stdlib.h>

#include "tests/support/fixture.h"

static void start_on(const char *devices, size_t shards, const char *const *flags)
{
    setenv("PARAMD_TEST_DAEMON", BUILT("tests/standin/paramd"), 1);
    setenv("PARAMD_TEST_DEVICES", devices, 1);
    start(shards, flags);
}

static void assert_does_not_start(const char *program, const char *device, const char *why)
{
    test_address address;
    free_address(address);
    struct process_output output =
        process_run((const char *[]){program, "--device", device, "--listen", address, NULL});
    ck_assert_int_ne(output.status, 0);
    assert_contains(output.err, why);
    process_output_free(&output);
}

/* The reason depends on this host and build: no driver, no nvcc, or no such GPU. */
START_TEST(the_real_daemon_does_not_fall_back_to_the_cpu)
{
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    assert_does_not_start(BUILT("paramd"), "cuda:0", "cannot use cuda:0: ");
}
END_TEST

START_TEST(a_device_that_is_not_there_is_named)
{
    const char *program = BUILT("tests/standin/paramd");
    assert_does_not_start(program, "cuda:1", "cannot use cuda:1: this host shows 1 GPU,");
    assert_does_not_start(program, "gpu", "'gpu' is not cpu, or cuda:K");
    assert_does_not_start(program, "cuda:", "'cuda:' is not cpu, or cuda:K");
    setenv("STANDIN_MEMORY_BYTES", "1000000", 1);
    assert_does_not_start(program, "cuda:0", "out of memory");
}
END_TEST

START_TEST(status_shows_each_shards_device)
{
    setenv("STANDIN_MEMORY_BYTES", "67108864", 1);
    start_on("cuda:0,cpu", 2,
             (const char *[]){"--threads", "1", "--instruction-set", "scalar", NULL});
    struct paramd_cluster_status *status;
    assert_ok(paramd_status(client, &status, &last_error));
    ck_assert_str_eq(status->shards[0]->instruction_set, "cuda:0");
    ck_assert_uint_eq(status->shards[0]->memory_limit_bytes, ((64 - 4) << 20) / 10 * 9);
    ck_assert_str_eq(status->shards[1]->instruction_set, "scalar");
    paramd_free(status);
    stop();
}
END_TEST

/* The limit is above what the GPU has, as when another process takes some. */
START_TEST(a_full_gpu_fails_the_request_and_loses_nothing)
{
    enum { WIDTH = 1 << 20 };
    setenv("STANDIN_MEMORY_BYTES", "16777216", 1);
    start_on("cuda:0", 1, (const char *[]){"--threads", "1", "--memory-limit", "1G", NULL});
    paramd_variable *x = create(DEFINITION("x", SHAPE(2), .rule = "sgd", OPTIONS({"lr", 1})));
    paramd_variable *wide = create(DEFINITION("wide", SHAPE(1, WIDTH), .rule = "sgd"));
    create(DEFINITION("filler", SHAPE(7, WIDTH / 4)));
    push(x, ALL_ROWS, VALUES(1, 2));
    assert_fails(paramd_create(client, DEFINITION("y", SHAPE(WIDTH)), NULL, &last_error),
                 PARAMD_EXHAUSTED, "the device is out of memory");

    float *gradient = calloc(WIDTH, sizeof *gradient);
    struct paramd_push_item item = {wide, ALL_ROWS, gradient, WIDTH};
    assert_fails(paramd_push(client, &item, 1, &last_error), PARAMD_EXHAUSTED, "such wide rows");
    ck_assert_int_eq(last_error.outcome, PARAMD_NOT_APPLIED);
    ck_assert_uint_eq(step_of("wide"), 0);
    free(gradient);

    push(x, ALL_ROWS, VALUES(1, 2));
    assert_rows(x, ALL_ROWS, VALUES(-2, -4), 0);
    assert_ok(paramd_drop(client, "filler", &last_error));
    create(DEFINITION("y", SHAPE(WIDTH)));
    stop();
}
END_TEST

START_TEST(a_fault_of_the_gpu_ends_the_shard_and_is_never_acknowledged)
{
    setenv("STANDIN_FAILING_WAIT", "2", 1);
    start_on("cuda:0", 1, NULL);
    paramd_variable *x = create(DEFINITION("x", SHAPE(1), .rule = "sgd"));
    struct paramd_push_item item = {x, ALL_ROWS, &(float){1}, 1};
    paramd_ticket *ticket;
    assert_ok(paramd_start(client, &(struct paramd_batch){&item, 1}, &ticket, &last_error));
    ck_assert_int_eq(process_wait(cluster.pid[0]), EXIT_FAILURE);
    unsetenv("STANDIN_FAILING_WAIT");
    cluster_start_shard(&cluster, 0);
    assert_fails(paramd_wait(ticket, &last_error), PARAMD_STATE_LOST, "restarted");
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_real_daemon_does_not_fall_back_to_the_cpu);
    tcase_add_test(tests, a_device_that_is_not_there_is_named);
    tcase_add_test(tests, status_shows_each_shards_device);
    tcase_add_test(tests, a_full_gpu_fails_the_request_and_loses_nothing);
    tcase_add_test(tests, a_fault_of_the_gpu_ends_the_shard_and_is_never_acknowledged);
}
