/* Shards and workers die and come back. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/relay.h"
#include "tests/support/suite.h"

enum { ROWS = 64 };

static struct test_cluster cluster;

/* Row r starts as `base` + r. */
static paramd_variable *create_from(paramd_client *client, float base)
{
    float values[ROWS];
    for (int row = 0; row < ROWS; row++)
        values[row] = base + (float)row;
    const struct paramd_definition definition = {
        "w",
        .shape = (int64_t[]){ROWS},
        .rank = 1,
        .rule = "adam",
        .layout = PARAMD_LAYOUT_SPREAD,
        .init = {PARAMD_INIT_VALUES, .values = values, .count = ROWS}};
    paramd_variable *w;
    assert_ok(paramd_create(client, &definition, &w, &last_error));
    return w;
}

static enum paramd_code pull(paramd_client *client, paramd_variable *w, float *values)
{
    return paramd_pull(client, &(struct paramd_pull_item){w, .values = values, .count = ROWS}, 1,
                       &last_error);
}

static void assert_counts_from(paramd_client *client, paramd_variable *w, float base)
{
    float values[ROWS];
    assert_ok(pull(client, w, values));
    for (int row = 0; row < ROWS; row++)
        ck_assert_float_eq(values[row], base + (float)row);
}

static paramd_ticket *start_push(paramd_client *client, paramd_variable *w)
{
    static float ones[ROWS];
    for (int row = 0; row < ROWS; row++)
        ones[row] = 1;
    struct paramd_batch batch = {&(struct paramd_push_item){w, .gradient = ones, .count = ROWS}, 1};
    paramd_ticket *ticket;
    assert_ok(paramd_start(client, &batch, &ticket, &last_error));
    return ticket;
}

static enum paramd_code push(paramd_client *client, paramd_variable *w)
{
    return paramd_wait(start_push(client, w), &last_error);
}

static paramd_client *start_and_connect(size_t shards)
{
    cluster_start(&cluster, shards, NULL);
    return cluster_connect(&cluster, NULL);
}

static void close_and_stop(paramd_client *client)
{
    paramd_close(client);
    cluster_stop(&cluster);
}

static void restart_shard(size_t shard)
{
    cluster_kill_shard(&cluster, shard);
    cluster_start_shard(&cluster, shard);
}

static void assert_loss_of(int shard, enum paramd_code code)
{
    assert_fails(code, PARAMD_STATE_LOST, cluster.address[shard]);
    ck_assert_int_eq(last_error.shard, shard);
}

START_TEST(promise_5_each_client_hears_once_of_a_restart_even_after_the_repair)
{
    paramd_client *first = start_and_connect(2);
    paramd_client *second = cluster_connect(&cluster, NULL);
    paramd_variable *firsts = create_from(first, 0);
    paramd_variable *seconds = create_from(second, 0);
    restart_shard(1);

    float values[ROWS];
    assert_loss_of(1, pull(first, firsts, values));
    assert_fails(pull(first, firsts, values), PARAMD_NOT_FOUND, "shard 1");
    create_from(first, 0);
    assert_counts_from(first, firsts, 0);

    assert_loss_of(1, pull(second, seconds, values));
    assert_counts_from(second, seconds, 0);
    assert_ok(push(second, seconds));
    paramd_close(first);
    close_and_stop(second);
}
END_TEST

START_TEST(promise_5_a_call_started_while_the_shard_is_away_hears_of_the_restart)
{
    paramd_client *client = start_and_connect(2);
    paramd_variable *w = create_from(client, 0);
    cluster_stop_shard(&cluster, 1);
    paramd_ticket *ticket = start_push(client, w);
    ck_assert(!paramd_done(ticket, 3));

    cluster_start_shard(&cluster, 1);
    paramd_close(cluster_connect(&cluster, NULL)); /* so that the 5 s begin once it is up */
    ck_assert(paramd_done(ticket, 5));
    assert_loss_of(1, paramd_wait(ticket, &last_error));
    ck_assert(last_error.outcome == PARAMD_PARTLY_APPLIED ||
              last_error.outcome == PARAMD_MAYBE_APPLIED);
    assert_ok(push(client, create_from(client, 0)));
    close_and_stop(client);
}
END_TEST

START_TEST(promise_5_each_shard_that_restarted_is_reported_when_it_is_found)
{
    paramd_client *client = start_and_connect(2);
    paramd_variable *w = create_from(client, 0);
    restart_shard(0);
    restart_shard(1);
    float value;
    struct paramd_pull_item one_row = {w, paramd_range(0, 1), &value, 1};
    assert_fails(paramd_pull(client, &one_row, 1, &last_error), PARAMD_STATE_LOST, "restarted");
    int other = 1 - last_error.shard;
    assert_loss_of(other, push(client, w));
    assert_ok(push(client, create_from(client, 0)));
    close_and_stop(client);
}
END_TEST

START_TEST(promise_5_asking_for_status_does_not_use_up_the_error)
{
    paramd_client *client = start_and_connect(1);
    paramd_variable *w = create_from(client, 0);
    restart_shard(0);
    struct paramd_cluster_status *status;
    assert_ok(paramd_status(client, &status, &last_error));
    ck_assert_int_eq(status->shards[0]->code, PARAMD_OK);
    paramd_free(status);

    assert_loss_of(0, push(client, w));
    ck_assert_int_eq(last_error.outcome, PARAMD_NOT_APPLIED);
    assert_counts_from(client, create_from(client, 7), 7);
    close_and_stop(client);
}
END_TEST

/* Returns how many rows start again from `base`. The others must be as they were. */
static uint64_t count_fresh_rows(const float *now, const float *before, float base)
{
    uint64_t fresh = 0;
    for (int row = 0; row < ROWS; row++) {
        if (now[row] == base + (float)row)
            fresh++;
        else
            ck_assert_float_eq(now[row], before[row]);
    }
    return fresh;
}

/* A description shows the furthest shard, so the other one is wiped to see this one's alone. */
static struct paramd_description *describe_only(paramd_client *client, int shard)
{
    struct paramd_description *description;
    restart_shard(!shard);
    assert_loss_of(!shard, paramd_describe(client, "w", &description, &last_error));
    assert_ok(paramd_describe(client, "w", &description, &last_error));
    ck_assert(!description->complete);
    return description;
}

static double lr_of(const struct paramd_description *description)
{
    for (size_t i = 0; i < description->option_count; i++)
        if (strcmp(description->options[i].name, "lr") == 0)
            return description->options[i].number;
    return -1;
}

START_TEST(create_repairs_the_lost_shard_with_the_step_and_options_of_the_others)
{
    paramd_client *client = start_and_connect(2);
    paramd_variable *w = create_from(client, 0);
    assert_ok(paramd_set(client, "w", &(struct paramd_option){"lr", 0.125}, 1, &last_error));
    for (int step = 0; step < 3; step++)
        assert_ok(push(client, w));
    float before[ROWS];
    float after[ROWS];
    assert_ok(pull(client, w, before));

    restart_shard((size_t)_i);
    assert_loss_of(_i, pull(client, w, after));
    assert_fails(paramd_open(client, "w", &w, &last_error), PARAMD_NOT_FOUND, "create it again");
    assert_ok(pull(client, create_from(client, 1000), after));

    struct paramd_description *repaired = describe_only(client, _i);
    ck_assert(repaired->shard_rows[_i] > 0 && repaired->shard_rows[_i] < ROWS);
    ck_assert_uint_eq(count_fresh_rows(after, before, 1000), repaired->shard_rows[_i]);
    ck_assert_uint_eq(repaired->step, 3);
    ck_assert_double_eq(lr_of(repaired), 0.125);
    paramd_free(repaired);
    close_and_stop(client);
}
END_TEST

/* It connects, stops itself, and creates the variable once it is continued. */
static pid_t fork_creator(const struct test_cluster *shards)
{
    pid_t pid = fork();
    ck_assert_int_ge(pid, 0);
    if (pid)
        return pid;
    paramd_client *client =
        cluster_connect(shards, &(struct paramd_connect_options){.timeout = 100});
    raise(SIGSTOP);
    create_from(client, 1000);
    _exit(0);
}

/* It dies before its values, or its commit, reach one of two shards. Its hold had long to run. */
START_TEST(a_creator_that_is_killed_midway_is_taken_over)
{
    struct relayed_cluster relayed;
    relayed_plan(&relayed, 2, NULL);
    pid_t creator = fork_creator(&relayed.shards);
    relayed_start(&relayed);
    ck_assert_int_eq(waitpid(creator, NULL, WUNTRACED), creator);
    struct relay *relay = relayed.relays[_i / 2];
    relay_mute_after(relay, RELAY_REQUESTS, 1 + _i % 2);
    kill(creator, SIGCONT);
    while (!relay_faults(relay))
        usleep(1000);
    kill(creator, SIGKILL);
    ck_assert_int_eq(process_wait(creator), 128 + SIGKILL);

    paramd_client *client = cluster_connect(&relayed.shards, NULL);
    paramd_variable *w;
    assert_fails(paramd_open(client, "w", &w, &last_error), PARAMD_NOT_FOUND, "being created");
    assert_counts_from(client, create_from(client, 0), 0);
    paramd_close(client);
    relayed_stop(&relayed);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, promise_5_each_client_hears_once_of_a_restart_even_after_the_repair);
    tcase_add_test(tests, promise_5_a_call_started_while_the_shard_is_away_hears_of_the_restart);
    tcase_add_test(tests, promise_5_each_shard_that_restarted_is_reported_when_it_is_found);
    tcase_add_test(tests, promise_5_asking_for_status_does_not_use_up_the_error);
    tcase_add_loop_test(
        tests, create_repairs_the_lost_shard_with_the_step_and_options_of_the_others, 0, 2);
    tcase_add_loop_test(tests, a_creator_that_is_killed_midway_is_taken_over, 0, 4);
}
