/* What a shard with a data directory comes back with, after SIGTERM and after kill -9. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/threads.h"
#include "tests/system/saving_fixture.h"

/* A push to it is three chunks on each of two shards, so a stop can fall inside one. */
enum { ROWS = 1400, WIDTH = 1000, WORKERS = 2, RESTARTS = 6 };

static atomic_uint pushes[WORKERS];
static atomic_bool restarts_are_over;
static bool in_group;

static const struct paramd_definition *big_definition(void)
{
    static const int64_t shape[] = {ROWS, WIDTH};
    static const struct paramd_option options[] = {{"lr", 1}, {"momentum", 0}};
    static const struct paramd_definition big = {
        "big", .shape = shape, 2, .rule = "momentum", options, 2};
    return &big;
}

static void keep_pushing(size_t rank)
{
    paramd_client *own =
        cluster_connect(&cluster, &(struct paramd_connect_options){.timeout = 120});
    paramd_variable *big;
    paramd_group *group = NULL;
    assert_ok(paramd_create(own, big_definition(), &big, &last_error));
    if (in_group)
        assert_ok(paramd_join(
            own, &(struct paramd_group_options){"g", (unsigned)rank, WORKERS, .lease = 60}, &group,
            &last_error));
    float *ones = malloc(ROWS * WIDTH * sizeof *ones);
    for (size_t i = 0; i < ROWS * WIDTH; i++)
        ones[i] = 1;
    struct paramd_push_item item = {big, ALL_ROWS, ones, ROWS * WIDTH};
    struct paramd_batch batch = {&item, 1};
    while (!restarts_are_over) {
        struct paramd_step step = {.counted = true};
        assert_ok(group ? paramd_group_run(group, &batch, &step, &last_error)
                        : paramd_run(own, &batch, &last_error));
        ck_assert(step.counted);
        pushes[rank]++;
    }
    free(ones);
    assert_ok(paramd_leave(group, &last_error));
    paramd_close(own);
}

/* The daemons must be started by the test's own thread, since they end with the one that does. */
static void *push_meanwhile(void *unused)
{
    run_threads(WORKERS, keep_pushing);
    return unused;
}

START_TEST(restarting_shards_in_turn_under_load_loses_and_doubles_nothing)
{
    in_group = _i;
    start_saving(2, _i ? "disk-" : "data", (const char *[]){"--threads=2", NULL});
    paramd_variable *big = create(big_definition());
    pthread_t pushers;
    ck_assert_int_eq(pthread_create(&pushers, NULL, push_meanwhile, NULL), 0);
    uint64_t seed = 3;
    for (size_t restart = 0; restart < RESTARTS; restart++) {
        for (unsigned first = pushes[0], second = pushes[1];
             pushes[0] == first || pushes[1] == second;)
            usleep(1000);
        usleep((useconds_t)(random_bits(&seed) % 20000));
        cluster_stop_shard(&cluster, restart % 2);
        start_saving_shard(restart % 2);
    }
    restarts_are_over = true;
    pthread_join(pushers, NULL);

    unsigned steps = !in_group               ? pushes[0] + pushes[1]
                     : pushes[0] > pushes[1] ? pushes[0]
                                             : pushes[1];
    ck_assert_uint_eq(step_of("big"), steps);
    double *weights = pull(big, ALL_ROWS, NULL);
    size_t wrong = 0;
    for (size_t i = 0; i < ROWS * WIDTH; i++)
        wrong += weights[i] != -(double)steps;
    ck_assert_uint_eq(wrong, 0);
    free(weights);
    stop();
    run_shell("test $(find . -path '*/shard-1/shutdown-*' -name manifest.json | wc -l) = 2");
}
END_TEST

static paramd_variable *x;

static void start_counting(void)
{
    start_saving(1, "data", NULL);
    x = create_with("sgd lr=1", DEFINITION("x"));
}

static void count_up(void)
{
    push(x, ALL_ROWS, VALUES(-1));
}

static void restart_cleanly(void)
{
    cluster_stop_shard(&cluster, 0);
    start_saving_shard(0);
}

static void crash(void)
{
    cluster_kill_shard(&cluster, 0);
    start_saving_shard(0);
}

static void assert_lost_once(const char *history, double count)
{
    struct paramd_push_item item = {x, ALL_ROWS, &(float){100}, 1};
    assert_fails(paramd_push(client, &item, 1, &last_error), PARAMD_STATE_LOST, history);
    assert_same_values(x, NULL, &count);
}

START_TEST(promise_5_after_a_crash_it_has_the_newest_state_and_says_so_once)
{
    start_counting();
    count_up();
    assert_ok(paramd_save(client, "one", NULL, &last_error));
    count_up();
    crash();
    assert_lost_once("restarted from checkpoint 'one'", 1);

    count_up();
    restart_cleanly();
    count_up();
    crash(); /* the shutdown's save is still the newest, but no longer all that there was */
    assert_lost_once("restarted from its earlier save", 2);

    count_up();
    assert_ok(paramd_save(client, "three", NULL, &last_error));
    cluster_kill_shard(&cluster, 0);
    start_saving_shard(0);
    paramd_close(cluster_connect(&cluster, NULL));
    restart_cleanly(); /* a client that was away for both still hears of the crash */
    assert_lost_once("checkpoint 'three'", 3);
    stop();
}
END_TEST

/* Gives what it logged. */
static struct process_output start_and_fail(const char *flag)
{
    test_address address;
    free_address(address);
    const char *program = BUILT("paramd");
    struct process_output output =
        process_run((const char *[]){program, "--data-dir=data", "--listen", address, flag, NULL});
    ck_assert_msg(output.status == 1, "%d: %s", output.status, output.err);
    return output;
}

static void assert_refuses_to_start(const char *flag, const char *why)
{
    struct process_output output = start_and_fail(flag);
    assert_contains(output.err, why);
    process_output_free(&output);
}

static const char *const damages[] = {
    "printf X | dd of=$(echo $newest/*.safetensors) bs=1 conv=notrunc seek=$(($(cat "
    "$newest/*.safetensors | wc -c) - 1))",
    "rm $newest/*.safetensors", "rm $newest/manifest.json",
    "sed -i 's/\"step\": 2/\"step\": 7/' $newest/manifest.json"};

START_TEST(it_goes_back_past_damage_and_never_starts_empty)
{
    start_counting();
    count_up();
    assert_ok(paramd_save(client, "one", NULL, &last_error));
    count_up();
    cluster_stop_shard(&cluster, 0);
    char line[300];
    snprintf(line, sizeof line, "newest=$(echo data/shard-0/shutdown-*); %s", damages[_i]);
    run_shell(line);

    run_shell("mv data/checkpoints/one .");
    struct process_output output = start_and_fail(NULL);
    assert_contains(output.err, "CANNOT BE USED");
    assert_contains(output.err, "to start empty, move");
    process_output_free(&output);

    run_shell("mv one data/checkpoints");
    start_saving_shard(0);
    assert_lost_once("checkpoint 'one'", 1);
    stop();
}
END_TEST

START_TEST(a_start_that_fails_leaves_a_clean_shutdown_clean)
{
    start_counting();
    create(DEFINITION("y", SHAPE(1000)));
    count_up();
    assert_refuses_to_start(NULL, "another paramd is running as shard 0 with /");
    cluster_stop_shard(&cluster, 0);
    assert_refuses_to_start("--memory-limit=1K", "memory-limit");

    struct test_cluster squatter;
    cluster_start(&squatter, 1, NULL);
    paramd_close(cluster_connect(&squatter, NULL));
    char flag[64];
    snprintf(flag, sizeof flag, "--listen=%s", squatter.listen[0]);
    assert_refuses_to_start(flag, "the port is taken");
    cluster_stop(&squatter);

    start_saving_shard(0);
    count_up();
    assert_same_values(x, NULL, VALUES(2));
    stop();
}
END_TEST

START_TEST(a_cluster_of_another_size_starts_from_the_last_checkpoint)
{
    start_saving(3, "data", NULL);
    const struct paramd_definition *spread = DEFINITION(
        "x", SHAPE(1000), {PARAMD_INIT_VALUES, .values = (float[1000]){[5] = 1, [999] = 2}, 1000},
        .layout = PARAMD_LAYOUT_SPREAD);
    double *expected = pull(create(spread), ALL_ROWS, NULL);
    assert_ok(paramd_save(client, "last", NULL, &last_error));
    stop();
    start_saving(_i ? 4 : 2, "data", NULL);
    assert_ok(paramd_open(client, "x", &x, &last_error));
    assert_same_values(x, NULL, expected);
    free(expected);
    stop();
}
END_TEST

START_TEST(a_shard_that_was_left_out_does_not_resume_its_old_rows)
{
    const struct paramd_definition *spread = DEFINITION(
        "x", SHAPE(1000), .rule = "sgd", OPTIONS({"lr", 1}), .layout = PARAMD_LAYOUT_SPREAD);
    double values[1000];
    for (size_t round = 1; round <= 3; round++) {
        start_saving(round == 2 ? 2 : 3, "data", NULL);
        for (size_t i = 0; i < COUNT(values); i++)
            values[i] = (double)round - 1;
        assert_same_values(x = create(spread), NULL, values);
        for (size_t i = 0; i < COUNT(values); i++)
            values[i] = -1;
        push(x, ALL_ROWS, values);
        assert_ok(paramd_save(client, "last", NULL, &last_error));
        stop();
    }
}
END_TEST

START_TEST(a_cluster_of_another_size_is_refused_if_it_would_lose_pushes)
{
    start_saving(2, "data", NULL);
    x = create_with("sgd lr=1", DEFINITION("x", .layout = PARAMD_LAYOUT_SPREAD));
    assert_ok(paramd_save(client, "zero", NULL, &last_error));
    count_up();
    for (int clean_restarts = 0; clean_restarts < 2; clean_restarts++) {
        cluster_stop_shard(&cluster, 0);
        assert_refuses_to_start(NULL, "of 2 shards, not 1, and has changes that no checkpoint has");
        start_saving_shard(0);
        paramd_close(cluster_connect(&cluster, NULL));
    }
    assert_same_values(x, NULL, VALUES(1));
    stop();
}
END_TEST

START_TEST(a_checkpoint_without_its_manifest_is_not_taken_for_none)
{
    start_counting();
    assert_ok(paramd_save(client, "one", NULL, &last_error));
    cluster_kill_shard(&cluster, 0);
    run_shell("rm data/checkpoints/one/manifest.json");
    assert_refuses_to_start(NULL, "checkpoints/one CANNOT BE USED");
    paramd_close(client);
}
END_TEST

START_TEST(a_shutdown_that_cannot_save_says_so)
{
    start_counting();
    run_shell("rm -r data/shard-0; touch data/shard-0");
    kill(cluster.pid[0], SIGTERM);
    kill(cluster.pid[0], SIGINT); /* or it would go on trying */
    ck_assert_int_eq(process_wait(cluster.pid[0]), EXIT_FAILURE);
    paramd_close(client);
}
END_TEST

void add_tests(TCase *tests)
{
    add_saving_fixture(tests);
    tcase_add_loop_test(tests, restarting_shards_in_turn_under_load_loses_and_doubles_nothing, 0,
                        2);
    tcase_add_test(tests, promise_5_after_a_crash_it_has_the_newest_state_and_says_so_once);
    tcase_add_loop_test(tests, it_goes_back_past_damage_and_never_starts_empty, 0, COUNT(damages));
    tcase_add_test(tests, a_start_that_fails_leaves_a_clean_shutdown_clean);
    tcase_add_loop_test(tests, a_cluster_of_another_size_starts_from_the_last_checkpoint, 0, 2);
    tcase_add_test(tests, a_shard_that_was_left_out_does_not_resume_its_old_rows);
    tcase_add_test(tests, a_cluster_of_another_size_is_refused_if_it_would_lose_pushes);
    tcase_add_test(tests, a_checkpoint_without_its_manifest_is_not_taken_for_none);
    tcase_add_test(tests, a_shutdown_that_cannot_save_says_so);
}
