/* Worker groups. Each worker is a thread with a client of its own. */
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/support/fixture.h"
#include "tests/support/relay.h"
#include "tests/support/threads.h"

enum { MOST_WORKERS = 8, ROWS = 96, BALLAST_ELEMENTS = 7 << 17 /* 3.5 MiB */ };

static struct paramd_group_options options;
static bool has_ballast;
static struct worker {
    paramd_client *client;
    paramd_group *group;
    paramd_variable *x, *ballast;
} workers[MOST_WORKERS];

static const struct paramd_definition *x_definition(void)
{
    static const int64_t shape[] = {ROWS};
    static const struct paramd_option lr = {"lr", 1};
    static const struct paramd_definition definition = {
        "x", .shape = shape, 1, .rule = "sgd", &lr, 1, .layout = PARAMD_LAYOUT_SPREAD};
    return &definition;
}

static void enter(const struct test_cluster *shards, size_t rank)
{
    struct worker *worker = &workers[rank];
    struct paramd_group_options own = options;
    own.name = "train";
    own.rank = (unsigned)rank;
    worker->client = cluster_connect(shards, &(struct paramd_connect_options){.timeout = 60});
    assert_ok(paramd_create(worker->client, x_definition(), &worker->x, &last_error));
    if (has_ballast)
        assert_ok(paramd_create(worker->client,
                                DEFINITION("ballast", SHAPE(BALLAST_ELEMENTS), .rule = "sgd"),
                                &worker->ballast, &last_error));
    assert_ok(paramd_join(worker->client, &own, &worker->group, &last_error));
}

static void leave(size_t rank)
{
    assert_ok(paramd_leave(workers[rank].group, &last_error));
    paramd_close(workers[rank].client);
    workers[rank] = (struct worker){0};
}

static void start_group(size_t shards, struct paramd_group_options given, size_t joining)
{
    start(shards, (const char *[]){"--threads", "1", NULL});
    options = given;
    for (size_t rank = 0; rank < joining; rank++)
        enter(&cluster, rank);
}

static void stop_group(void)
{
    for (size_t rank = 0; rank < MOST_WORKERS; rank++)
        leave(rank);
    stop();
}

struct stepped {
    enum paramd_code code;
    struct paramd_step step;
    float weight; /* that all rows have afterwards */
};

static struct stepped try_step(size_t rank, float value, double timeout)
{
    float gradient[ROWS];
    float weights[ROWS];
    for (size_t i = 0; i < ROWS; i++)
        gradient[i] = value;
    static const float zeros[BALLAST_ELEMENTS];
    struct paramd_push_item pushes[] = {{workers[rank].x, ALL_ROWS, gradient, ROWS},
                                        {workers[rank].ballast, ALL_ROWS, zeros, BALLAST_ELEMENTS}};
    struct paramd_pull_item pull = {workers[rank].x, ALL_ROWS, weights, ROWS};
    struct paramd_batch batch = {pushes, has_ballast ? 2 : 1, .pulls = &pull, 1, timeout};
    struct stepped result;
    result.code = paramd_group_run(workers[rank].group, &batch, &result.step, &last_error);
    for (size_t i = 1; !result.code && options.mode == PARAMD_SYNC && i < ROWS; i++)
        assert_close(weights[i], weights[0], 0);
    result.weight = result.code ? 0 : weights[0];
    return result;
}

static struct stepped step(size_t rank, float value)
{
    struct stepped result = try_step(rank, value, 0);
    ck_assert_msg(!result.code, "%s", last_error.message);
    return result;
}

static void assert_step(struct stepped result, uint64_t number, unsigned averaged, float weight)
{
    ck_assert(result.step.counted);
    ck_assert_uint_eq(result.step.number, number);
    ck_assert_uint_eq(result.step.workers, averaged);
    assert_close(result.weight, weight, 0);
}

/*
 * A call that times out says "still waiting" only if shard 0 answers within its last 50 ms,
 * whatever the timeout. So a busy machine needs many tries, more than it needs long ones.
 */
static double a_little_longer(double timeout)
{
    ck_assert_msg(timeout < 4, "it never said that it was waiting: %s", last_error.message);
    return timeout + 0.1;
}

/* Its step must time out. False if shard 0 had not said by then that it waits for others. */
static bool times_out_waiting(size_t rank, float value, double timeout)
{
    ck_assert_int_eq(try_step(rank, value, timeout).code, PARAMD_TIMEOUT);
    return strstr(last_error.message, "still waiting for other workers");
}

/* A try that is repeated withdraws the gradient of the one before. */
static void give_up_step(size_t rank, float value)
{
    for (double timeout = 0.2; !times_out_waiting(rank, value, timeout);)
        timeout = a_little_longer(timeout);
}

/* Waits until it is in that state and has been idle for that long. Gives its lag. */
static uint64_t await_idle(size_t rank, const char *state, double seconds)
{
    for (;; usleep(5000)) {
        struct paramd_worker_listing *listing;
        assert_ok(paramd_workers(client, &listing, &last_error));
        const struct paramd_worker *worker = rank < listing->count ? listing->workers[rank] : NULL;
        bool reached = worker && strcmp(worker->state, state) == 0 && worker->idle >= seconds;
        uint64_t lag = reached ? worker->lag : 0;
        paramd_free(listing);
        if (reached)
            return lag;
    }
}

static uint64_t await_state(size_t rank, const char *state)
{
    return await_idle(rank, state, 0);
}

static struct relayed_cluster relayed;

static void one_resent_and_one_late(size_t rank)
{
    if (rank == 2) {
        await_state(0, "waiting");
        await_state(1, "waiting");
    }
    assert_step(step(rank, (float[]){1, 2, 6}[rank]), 1, 3, -3);
}

/* Each case loses another of a step's replies on each shard. */
START_TEST(three_gradients_are_averaged_once_whatever_is_resent)
{
    relayed_plan(&relayed, 2, NULL);
    relayed_start(&relayed);
    client = cluster_connect(&relayed.shards, NULL);
    options = (struct paramd_group_options){.size = 3};
    for (size_t rank = 0; rank < 3; rank++)
        enter(&relayed.shards, rank);
    relay_cut_after(relayed.relays[0], RELAY_REPLIES, (unsigned)_i);
    relay_cut_after(relayed.relays[1], RELAY_REPLIES, (unsigned)_i);
    run_threads(3, one_resent_and_one_late);
    ck_assert_uint_eq(relay_faults(relayed.relays[0]) + relay_faults(relayed.relays[1]), 2);
    ck_assert_uint_eq(step_of("x"), 1);
    for (size_t rank = 0; rank < 3; rank++)
        leave(rank);
    paramd_close(client);
    relayed_stop(&relayed);
}
END_TEST

enum { TABLE_ROWS = 30000, TABLE_WIDTH = 16, TABLE_STEPS = 6, TABLE_IDS = 20000 };
static const char *const table_rules[] = {"adam", "lazy_adam", "rowwise_adagrad"};
static const char *table_rule;

static const struct paramd_definition *table_named(const char *name, struct paramd_definition *out)
{
    static const int64_t shape[] = {TABLE_ROWS, TABLE_WIDTH};
    *out = (struct paramd_definition){name, .shape = shape, 2, .rule = table_rule};
    return out;
}

/* Dense in some steps, for some ranks, and none at all in others. */
static struct paramd_push_item gradient_of(size_t rank, size_t number, int64_t *ids, float *values)
{
    uint64_t seed = number * 3 + rank;
    bool dense = number % 3 == 2 && rank != 1;
    size_t rows = dense ? TABLE_ROWS : number == 1 && rank == 0 ? 0 : TABLE_IDS;
    for (size_t i = 0; i < rows; i++)
        ids[i] = (int64_t)(dense ? i : (i * 7 + rank * 1001 + number) % TABLE_ROWS);
    for (size_t i = 0; i < rows * TABLE_WIDTH; i++)
        values[i] = (float)random_signed(&seed);
    return (struct paramd_push_item){NULL, dense ? ALL_ROWS : paramd_ids64(ids, rows), values,
                                     rows * TABLE_WIDTH};
}

static void train_table(size_t rank)
{
    int64_t *ids = calloc(TABLE_ROWS, sizeof *ids);
    float *values = calloc(TABLE_ROWS * TABLE_WIDTH, sizeof *values);
    paramd_variable *table;
    assert_ok(paramd_create(workers[rank].client,
                            table_named("together", &(struct paramd_definition){0}), &table,
                            &last_error));
    for (size_t number = 0; number < TABLE_STEPS; number++) {
        struct paramd_push_item item = gradient_of(rank, number, ids, values);
        item.variable = table;
        assert_ok(paramd_group_run(workers[rank].group, &(struct paramd_batch){&item, 1}, NULL,
                                   &last_error));
    }
    free(ids);
    free(values);
}

static void push_mean_alone(const paramd_variable *alone, size_t number)
{
    static int64_t ids[TABLE_ROWS];
    static float values[TABLE_ROWS * TABLE_WIDTH];
    float(*sums)[TABLE_WIDTH] = calloc(TABLE_ROWS, sizeof *sums);
    bool named[TABLE_ROWS] = {false};
    for (size_t rank = 0; rank < 3; rank++) {
        size_t count = gradient_of(rank, number, ids, values).count;
        for (size_t i = 0; i < count; i++) {
            sums[ids[i / TABLE_WIDTH]][i % TABLE_WIDTH] += values[i];
            named[ids[i / TABLE_WIDTH]] = true;
        }
    }
    size_t rows = 0;
    for (size_t row = 0; row < TABLE_ROWS; row++) {
        for (size_t column = 0; named[row] && column < TABLE_WIDTH; column++)
            values[rows * TABLE_WIDTH + column] = sums[row][column] / 3;
        if (named[row])
            ids[rows++] = (int64_t)row;
    }
    struct paramd_push_item item = {alone, paramd_ids64(ids, rows), values, rows * TABLE_WIDTH};
    assert_ok(paramd_push(client, &item, 1, &last_error));
    free(sums);
}

/* On one shard, a gradient is several chunks. */
START_TEST(a_step_is_one_push_of_the_sum_in_rank_order_over_the_count)
{
    table_rule = table_rules[_i];
    start_group(_i ? 3 : 1, (struct paramd_group_options){.size = 3}, 3);
    run_threads(3, train_table);
    struct paramd_definition definition;
    paramd_variable *alone = create(table_named("alone", &definition));
    for (size_t number = 0; number < TABLE_STEPS; number++)
        push_mean_alone(alone, number);
    double *expected = pull(alone, ALL_ROWS, NULL);
    assert_rows(create(table_named("together", &definition)), ALL_ROWS, expected, 0);
    ck_assert_uint_eq(step_of("together"), TABLE_STEPS);
    free(expected);
    stop_group();
}
END_TEST

static void run_out_of_data_in_turn(size_t rank)
{
    for (size_t number = 1; number <= rank + 1; number++)
        assert_step(step(rank, 1), number, (unsigned)(MOST_WORKERS + 1 - number), -(float)number);
    leave(rank);
}

/* The shards have one thread each, which the waiting workers therefore do not hold. */
START_TEST(the_rest_go_on_when_one_leaves)
{
    start_group(2, (struct paramd_group_options){.size = MOST_WORKERS}, MOST_WORKERS);
    run_threads(MOST_WORKERS, run_out_of_data_in_turn);
    stop_group();
}
END_TEST

static struct stepped pair[2];

static void step_as_one_of_two(size_t rank)
{
    pair[rank] = step(rank, rank ? 4 : 2);
}

/* Two workers take a step whose mean is 3. False if one was so late that it was dropped. */
static bool step_together(uint64_t number, float weight)
{
    run_threads(2, step_as_one_of_two);
    if (pair[0].step.workers != 2 || pair[1].step.workers != 2)
        return false;
    assert_step(pair[0], number, 2, weight);
    assert_step(pair[1], number, 2, weight);
    return true;
}

/* False if a living worker's lease ran out, as on a slow machine. */
static bool outlive_and_rejoin(void)
{
    /* Rank 0 joins first: a join that finds everybody expired would begin a new job. */
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        raise(SIGSTOP);
        enter(&cluster, 1);
        raise(SIGKILL);
    }
    waitid(P_PID, (id_t)child, &(siginfo_t){0}, WSTOPPED);
    client = cluster_connect(&cluster, NULL);
    enter(&cluster, 0);
    kill(child, SIGCONT);
    ck_assert_int_eq(process_wait(child), 128 + SIGKILL);
    assert_step(step(0, 1), 1, 1, -1);
    ck_assert_uint_eq(await_state(1, "expired"), 1);
    enter(&cluster, 1);
    bool together = step_together(2, -4);
    leave(0);
    leave(1);
    paramd_close(client);
    return together;
}

/* Each try has a process of its own, since one that has connected cannot fork a worker. */
START_TEST(the_rest_go_on_when_one_dies_and_it_can_come_back)
{
    enum { TOO_SLOW = 100 };
    options = (struct paramd_group_options){.size = 2, .lease = 1};
    for (;; options.lease = doubled(options.lease)) {
        cluster_start(&cluster, 2, NULL);
        pid_t attempt = fork();
        if (attempt == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            exit(outlive_and_rejoin() ? EXIT_SUCCESS : TOO_SLOW);
        }
        int status = process_wait(attempt);
        cluster_stop(&cluster);
        if (status == EXIT_SUCCESS)
            break;
        ck_assert_int_eq(status, TOO_SLOW);
    }
}
END_TEST

/* Coming back from an expiry would set its idle time to 0. */
START_TEST(the_lease_of_an_idle_worker_is_renewed)
{
    start_group(1, (struct paramd_group_options){.size = 1, .lease = 0.5}, 1);
    await_idle(0, "working", 2 * options.lease);
    stop_group();
}
END_TEST

/* False if a worker was dropped from a step that both were meant to take. */
static bool stall_and_rejoin(void)
{
    if (!step_together(1, -3))
        return false;
    assert_step(step(0, 1), 2, 1, -4);
    await_state(1, "stalled");
    struct stepped late = step(1, 100);
    ck_assert(!late.step.counted);
    assert_close(late.weight, -4, 0);
    return step_together(3, -7);
}

START_TEST(one_that_stalls_is_dropped_told_so_and_rejoins)
{
    for (double timeout = 0.5;; timeout = doubled(timeout)) {
        start_group(2, (struct paramd_group_options){.size = 2, .step_timeout = timeout}, 2);
        bool in_time = stall_and_rejoin();
        stop_group();
        if (in_time)
            break;
    }
}
END_TEST

START_TEST(a_rank_that_never_joins_is_waited_for_once)
{
    start_group(1, (struct paramd_group_options){.size = 2, .step_timeout = 0.3}, 1);
    await_state(1, "expected");
    double began = clock_now();
    assert_step(step(0, 1), 1, 1, -1);
    ck_assert(clock_now() - began >= 0.3);
    await_state(1, "stalled");
    stop_group();
}
END_TEST

/* Rank 0's report stands after its call has timed out, but it never learns the decision. */
START_TEST(a_step_that_was_given_up_counts_at_most_once)
{
    start_group(2, (struct paramd_group_options){.size = 2}, 2);
    give_up_step(0, 2);
    ck_assert_int_eq(last_error.outcome, PARAMD_MAYBE_APPLIED);
    ck_assert_uint_eq(await_state(1, "working"), 1);
    assert_step(step(1, 0), 1, 2, -1);
    ck_assert(step_together(2, -4));
    stop_group();
}
END_TEST

/* Rank 1's leaving closes the step, and nobody is there to take it to the shards. */
START_TEST(the_next_job_finishes_a_step_that_nobody_delivered)
{
    start_group(2, (struct paramd_group_options){.size = 2}, 2);
    give_up_step(0, 5);
    leave(1);
    leave(0);
    ck_assert_uint_eq(step_of("x"), 0);
    options.size = 1;
    enter(&cluster, 0);
    ck_assert_uint_eq(step_of("x"), 1);
    assert_step(step(0, 1), 2, 1, -6);
    stop_group();
}
END_TEST

/* Two of them fit the limit, and three do not. */
START_TEST(gradients_that_were_given_up_do_not_fill_a_shard)
{
    start(1, (const char *[]){"--memory-limit=36M", "--request-memory=32M", NULL});
    has_ballast = true;
    options = (struct paramd_group_options){.size = 2};
    enter(&cluster, 0);
    for (size_t tries = 0; tries < 6; tries++) {
        if (tries >= 3) { /* as a process that crashes again and again */
            struct worker crashed = workers[0];
            enter(&cluster, 0);
            paramd_leave(crashed.group, NULL);
            paramd_close(crashed.client);
        }
        give_up_step(0, 100);
    }
    enter(&cluster, 1);
    leave(0);
    assert_step(step(1, 1), 1, 1, -1);
    stop_group();
}
END_TEST

START_TEST(a_barrier_that_is_repeated_after_a_timeout_is_the_same_one)
{
    start_group(1, (struct paramd_group_options){.size = 2}, 2);
    unsigned met;
    for (double timeout = 0.2;; timeout = a_little_longer(timeout)) {
        ck_assert_int_eq(paramd_barrier(workers[0].group, timeout, &met, &last_error),
                         PARAMD_TIMEOUT);
        if (strstr(last_error.message, "still waiting"))
            break;
    }
    for (size_t rank = 2; rank--;) {
        assert_ok(paramd_barrier(workers[rank].group, 30, &met, &last_error));
        ck_assert_uint_eq(met, 2);
    }
    stop_group();
}
END_TEST

START_TEST(a_worker_that_was_paused_is_a_member_again_once_it_is_heard_from)
{
    options = (struct paramd_group_options){.size = 1, .lease = 0.3};
    cluster_start(&cluster, 1, NULL);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        enter(&cluster, 0);
        raise(SIGSTOP);
        pause();
    }
    waitid(P_PID, (id_t)child, &(siginfo_t){0}, WSTOPPED);
    client = cluster_connect(&cluster, NULL);
    await_state(0, "expired");
    kill(child, SIGCONT);
    await_state(0, "working");
    kill(child, SIGKILL);
    ck_assert_int_eq(process_wait(child), 128 + SIGKILL);
    stop();
}
END_TEST

START_TEST(a_new_job_waits_for_all_ranks_even_if_the_last_never_had_them)
{
    start_group(1, (struct paramd_group_options){.size = 2, .lease = 0.3}, 1);
    leave(0);
    usleep(700000);
    enter(&cluster, 1);
    await_state(0, "expected");
    stop_group();
}
END_TEST

START_TEST(a_group_goes_on_after_a_shard_has_restarted)
{
    start_group(2, (struct paramd_group_options){.size = 1}, 1);
    step(0, 0);
    cluster_kill_shard(&cluster, (size_t)_i);
    cluster_start_shard(&cluster, (size_t)_i);
    assert_fails(try_step(0, 7, 0).code, PARAMD_STATE_LOST, "nothing was changed");
    assert_ok(paramd_create(workers[0].client, x_definition(), NULL, &last_error));
    assert_step(step(0, 1), _i ? 2 : 1, 1, -1);
    stop_group();
}
END_TEST

enum { STALE_STEPS = 40 };
static atomic_uint begun[3];

static void run_at_own_pace(size_t rank)
{
    for (unsigned number = 1; number <= STALE_STEPS; number++) {
        usleep(rank == 2 ? 3000 : 0);
        begun[rank] = number;
        ck_assert_uint_eq(step(rank, 1).step.number, number);
        for (size_t other = 0; other < 3; other++)
            ck_assert_uint_le(number, begun[other] + options.staleness);
    }
}

START_TEST(no_stale_worker_gets_further_ahead_than_allowed)
{
    start_group(2, (struct paramd_group_options){.size = 3, PARAMD_STALE, (unsigned)_i * 2}, 3);
    run_threads(3, run_at_own_pace);
    assert_rows(create(x_definition()), IDS(0), VALUES(-3 * STALE_STEPS), 0);
    stop_group();
}
END_TEST

START_TEST(a_stale_leader_waits_exactly_at_the_bound)
{
    for (double timeout = 0.2;; timeout = a_little_longer(timeout)) {
        start_group(1, (struct paramd_group_options){.size = 2, PARAMD_STALE, 2}, 2);
        step(0, 1);
        step(0, 1);
        if (times_out_waiting(0, 1, timeout))
            break;
        stop_group();
    }
    assert_contains(last_error.message, "the change itself was applied");
    give_up_step(0, 1);
    ck_assert_int_eq(last_error.outcome, PARAMD_NOT_APPLIED);
    ck_assert_uint_eq(await_state(1, "working"), 3);
    leave(1);
    assert_step(step(0, 1), 4, 1, -4);
    enter(&cluster, 1);
    ck_assert_uint_eq(await_state(1, "working"), 0);
    stop_group();
}
END_TEST

static void train_unevenly_between_barriers(size_t rank)
{
    for (unsigned epoch = 1; epoch <= 3; epoch++) {
        for (size_t i = 0; i < 1 + 4 * rank; i++)
            ck_assert(step(rank, 1).step.counted);
        begun[rank] = epoch;
        unsigned met;
        assert_ok(paramd_barrier(workers[rank].group, 0, &met, &last_error));
        ck_assert_uint_eq(met, 3);
        for (size_t other = 0; other < 3; other++)
            ck_assert_uint_ge(begun[other], epoch);
    }
}

START_TEST(a_barrier_holds_all_and_steps_go_on_without_those_at_it)
{
    start_group(2, (struct paramd_group_options){.size = 3, (enum paramd_group_mode)_i}, 3);
    run_threads(3, train_unevenly_between_barriers);
    ck_assert_uint_eq(step_of("x"), _i ? 3 * 15 : 3 * 9);
    stop_group();
}
END_TEST

static enum paramd_code try_join(struct paramd_group_options given)
{
    paramd_group *group;
    enum paramd_code code = paramd_join(client, &given, &group, &last_error);
    paramd_leave(group, NULL);
    return code;
}

#define JOIN(...) try_join((struct paramd_group_options){__VA_ARGS__})

START_TEST(what_cannot_work_is_refused_by_name)
{
    start_group(1, (struct paramd_group_options){.size = 1}, 1);
    assert_fails(JOIN(.size = 1), PARAMD_INVALID, "a group's name is NULL");
    assert_fails(JOIN("a\nb", 0, 1), PARAMD_INVALID, "control character");
    assert_fails(JOIN("g", 0, 0), PARAMD_INVALID, "1 to 4096 workers, not 0");
    assert_fails(JOIN("g", 0, 4097), PARAMD_INVALID, "1 to 4096 workers");
    assert_fails(JOIN("g", 2, 2), PARAMD_INVALID, "are 0 to 1, not 2");
    assert_fails(JOIN("g", 0, 1, (enum paramd_group_mode)2), PARAMD_INVALID, "mode number 2");
    assert_fails(JOIN("g", 0, 1, PARAMD_SYNC, 1), PARAMD_INVALID, "takes no staleness");
    assert_fails(JOIN("g", 0, 1, .lease = 0.01), PARAMD_INVALID, "lease must be from 0.1");
    assert_fails(JOIN("train", 1, 2), PARAMD_CONFLICT, "gave size 1, mode sync");

    float gradient[ROWS] = {0};
    struct paramd_push_item twice[] = {{workers[0].x, ALL_ROWS, gradient, ROWS},
                                       {workers[0].x, ALL_ROWS, gradient, ROWS}};
    paramd_group *group = workers[0].group;
    assert_fails(paramd_group_run(group, &(struct paramd_batch){twice, 2}, NULL, &last_error),
                 PARAMD_INVALID, "only once");
    assert_fails(paramd_group_run(group, &(struct paramd_batch){twice, 1, .clip_global_norm = 1},
                                  NULL, &last_error),
                 PARAMD_INVALID, "takes no clip_global_norm");
    assert_fails(try_step(0, NAN, 0).code, PARAMD_INVALID, "variable 'x'");
    assert_step(step(0, 1), 1, 1, -1);

    assert_ok(JOIN("train", 0, 1));
    assert_fails(try_step(0, 1, 0).code, PARAMD_CONFLICT, "rank 0 has been taken over by");
    ck_assert_uint_eq(step_of("x"), 1);
    stop_group();
}
END_TEST

START_TEST(paramctl_shows_who_lags)
{
    start_group(1, (struct paramd_group_options){.size = 3, PARAMD_STALE, 5}, 2);
    step(0, 1);
    step(0, 1);
    step(1, 1);
    const char *program = BUILT("paramctl");
    const char *argv[] = {program, "--server", cluster.address[0], "--timeout=120", "workers",
                          NULL,    NULL};
    struct process_output table = process_run(argv);
    assert_contains(table.out, "train  stale     1  working      1    1  ");
    assert_contains(table.out, "train  stale     2  expected     0    2  ");
    argv[5] = "--json";
    struct process_output json = process_run(argv);
    assert_contains(json.out, "\"lag\": 2");
    argv[5] = "other";
    struct process_output missing = process_run(argv);
    assert_contains(missing.err, "there is no group 'other'");
    process_output_free(&table);
    process_output_free(&json);
    process_output_free(&missing);
    stop_group();
}
END_TEST

static atomic_bool shard_has_stopped;

static void wait_or_stop_the_shard(size_t rank)
{
    if (rank == 0) {
        for (double timeout = 1; !shard_has_stopped; timeout *= 2)
            ck_assert_int_eq(try_step(0, 1, timeout).code, PARAMD_TIMEOUT);
        return;
    }
    await_state(0, "waiting");
    cluster_stop_shard(&cluster, 0);
    shard_has_stopped = true;
}

START_TEST(a_shard_stops_cleanly_with_a_worker_waiting)
{
    start_group(1, (struct paramd_group_options){.size = 2}, 1);
    run_threads(2, wait_or_stop_the_shard);
    cluster_start_shard(&cluster, 0);
    paramd_close(cluster_connect(&cluster, NULL)); /* leaving would not wait long for it */
    stop_group();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, three_gradients_are_averaged_once_whatever_is_resent, 0, 8);
    tcase_add_loop_test(tests, a_step_is_one_push_of_the_sum_in_rank_order_over_the_count, 0,
                        COUNT(table_rules));
    tcase_add_test(tests, the_rest_go_on_when_one_leaves);
    tcase_add_test(tests, the_rest_go_on_when_one_dies_and_it_can_come_back);
    tcase_add_test(tests, the_lease_of_an_idle_worker_is_renewed);
    tcase_add_test(tests, one_that_stalls_is_dropped_told_so_and_rejoins);
    tcase_add_test(tests, a_rank_that_never_joins_is_waited_for_once);
    tcase_add_test(tests, a_step_that_was_given_up_counts_at_most_once);
    tcase_add_test(tests, the_next_job_finishes_a_step_that_nobody_delivered);
    tcase_add_test(tests, gradients_that_were_given_up_do_not_fill_a_shard);
    tcase_add_test(tests, a_barrier_that_is_repeated_after_a_timeout_is_the_same_one);
    tcase_add_test(tests, a_worker_that_was_paused_is_a_member_again_once_it_is_heard_from);
    tcase_add_test(tests, a_new_job_waits_for_all_ranks_even_if_the_last_never_had_them);
    tcase_add_loop_test(tests, a_group_goes_on_after_a_shard_has_restarted, 0, 2);
    tcase_add_loop_test(tests, no_stale_worker_gets_further_ahead_than_allowed, 0, 2);
    tcase_add_test(tests, a_stale_leader_waits_exactly_at_the_bound);
    tcase_add_loop_test(tests, a_barrier_holds_all_and_steps_go_on_without_those_at_it, 0, 2);
    tcase_add_test(tests, what_cannot_work_is_refused_by_name);
    tcase_add_test(tests, paramctl_shows_who_lags);
    tcase_add_test(tests, a_shard_stops_cleanly_with_a_worker_waiting);
}
