/* Connections break under every kind of call, and each change is still applied exactly once. */
#include <stdlib.h>

#include "tests/support/relay.h"
#include "tests/support/suite.h"

enum { WIDTH = 4, FEW_ROWS = 96, ROWS_IN_A_CHUNK = (1 << 20) / (WIDTH * sizeof(float)) };

static struct relayed_cluster cluster;
static paramd_client *client;
static paramd_variable *table;

static void start(size_t shards)
{
    relayed_plan(&cluster, shards, (const char *[]){"--threads", "2", NULL});
    relayed_start(&cluster);
    client = cluster_connect(&cluster.shards, &(struct paramd_connect_options){.timeout = 60});
}

static void stop(void)
{
    paramd_close(client);
    relayed_stop(&cluster);
}

static void create_table(int64_t rows, const char *rule, struct paramd_init init)
{
    struct paramd_definition definition = {.name = "table",
                                           .shape = (int64_t[]){rows, WIDTH},
                                           .rank = 2,
                                           .init = init,
                                           .rule = rule,
                                           .options = &(struct paramd_option){"lr", 1},
                                           .option_count = 1,
                                           .layout = PARAMD_LAYOUT_SPREAD};
    assert_ok(paramd_create(client, &definition, &table, &last_error));
}

static uint64_t repeats_dropped(size_t shard)
{
    struct paramd_cluster_status *status;
    assert_ok(paramd_status(client, &status, &last_error));
    uint64_t repeats = status->shards[shard]->repeats_dropped;
    paramd_free(status);
    return repeats;
}

static void start_with_table(size_t shards, int64_t rows, const char *rule)
{
    start(shards);
    create_table(rows, rule, (struct paramd_init){0});
    /* After its first change a client tells the shards their history. No cut must fall on that. */
    for (int round = 0; round < 2; round++)
        repeats_dropped(0);
}

static size_t table_size(void)
{
    return paramd_variable_rows(table) * WIDTH;
}

static float *filled_with(float value)
{
    size_t count = table_size();
    float *values = calloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    return values;
}

static void push_ones(void)
{
    float *ones = filled_with(1);
    struct paramd_push_item item = {table, .gradient = ones, .count = table_size()};
    assert_ok(paramd_push(client, &item, 1, &last_error));
    free(ones);
}

static void assert_table_is(const float *expected, double tolerance)
{
    float *values = filled_with(0);
    struct paramd_pull_item item = {table, .values = values, .count = table_size()};
    assert_ok(paramd_pull(client, &item, 1, &last_error));
    for (size_t i = 0; i < item.count; i++)
        assert_close(values[i], expected[i], tolerance);
    free(values);
}

static void assert_table_is_all(float value, double tolerance)
{
    float *expected = filled_with(value);
    assert_table_is(expected, tolerance);
    free(expected);
}

static void assert_step(uint64_t step)
{
    struct paramd_description *description;
    assert_ok(paramd_describe(client, "table", &description, &last_error));
    ck_assert_uint_eq(description->step, step);
    paramd_free(description);
}

/* Only a lost reply makes a repeat: half a request is never applied. */
static void assert_one_cut(size_t shard, enum relay_direction direction)
{
    ck_assert_uint_eq(relay_faults(cluster.relays[shard]), 1);
    ck_assert_uint_eq(repeats_dropped(shard), direction == RELAY_REPLIES);
}

START_TEST(promise_3_a_push_whose_request_or_reply_is_lost_is_applied_once)
{
    start_with_table(1, FEW_ROWS, "sgd");
    relay_cut_after(cluster.relays[0], _i, 0);
    push_ones();
    assert_one_cut(0, _i);
    assert_table_is_all(-1, 0);
    assert_step(1);
    stop();
}
END_TEST

/* With a constant gradient, adam moves by lr a step only if the chunk's step count is right. */
START_TEST(promise_3_a_push_cut_between_its_chunks_is_one_step)
{
    start_with_table(1, 6 * ROWS_IN_A_CHUNK, "adam");
    relay_cut_after(cluster.relays[0], _i, 3);
    push_ones();
    ck_assert_uint_eq(relay_faults(cluster.relays[0]), 1);
    if (_i == RELAY_REPLIES)
        ck_assert_uint_ge(repeats_dropped(0), 1);
    assert_step(1);
    assert_table_is_all(-1, 1e-4);
    push_ones();
    assert_table_is_all(-2, 1e-4);
    stop();
}
END_TEST

enum { TICKETS = 600, IDS_IN_A_PUSH = 8, STORM_SHARDS = 3, CUTS_OF_A_SHARD = 12 };

struct storm {
    uint64_t random;
    unsigned cuts_planned[STORM_SHARDS];
    float gradients[TICKETS][IDS_IN_A_PUSH * WIDTH];
    paramd_ticket *tickets[TICKETS];
    float expected[FEW_ROWS * WIDTH];
};

/* Gives each relay whose cut has happened the next one. The first always loses a reply. */
static void plan_cuts(struct storm *storm)
{
    for (size_t shard = 0; shard < STORM_SHARDS; shard++) {
        unsigned *planned = &storm->cuts_planned[shard];
        if (relay_faults(cluster.relays[shard]) < *planned || *planned == CUTS_OF_A_SHARD)
            continue;
        uint64_t bits = random_bits(&storm->random);
        relay_cut_after(cluster.relays[shard], !*planned || bits & 1, (bits >> 1) % 50);
        ++*planned;
    }
}

/* Whole numbers, so that the sum is exact in any order. */
static void start_random_push(struct storm *storm, size_t index)
{
    int64_t ids[IDS_IN_A_PUSH];
    float *gradient = storm->gradients[index];
    for (size_t i = 0; i < IDS_IN_A_PUSH; i++) {
        ids[i] = (int64_t)(random_bits(&storm->random) % FEW_ROWS);
        for (size_t column = 0; column < WIDTH; column++) {
            gradient[i * WIDTH + column] = (float)(1 + random_bits(&storm->random) % 9);
            storm->expected[ids[i] * WIDTH + column] -= gradient[i * WIDTH + column];
        }
    }
    struct paramd_push_item item = {table, paramd_ids64(ids, IDS_IN_A_PUSH), gradient,
                                    IDS_IN_A_PUSH * WIDTH};
    assert_ok(paramd_start(client, &(struct paramd_batch){&item, 1}, &storm->tickets[index],
                           &last_error));
}

START_TEST(promise_3_hundreds_of_tickets_add_up_exactly_under_random_cuts)
{
    static struct storm storm;
    storm.random = (uint64_t)_i;
    start_with_table(STORM_SHARDS, FEW_ROWS, "sgd");
    plan_cuts(&storm);
    for (size_t i = 0; i < TICKETS; i++)
        start_random_push(&storm, i);
    for (size_t i = 0; i < TICKETS; i++) {
        do
            plan_cuts(&storm);
        while (!paramd_done(storm.tickets[i], 0.001));
        assert_ok(paramd_wait(storm.tickets[i], &last_error));
    }
    assert_table_is(storm.expected, 0);
    assert_step(TICKETS);
    for (size_t shard = 0; shard < STORM_SHARDS; shard++)
        ck_assert_uint_ge(repeats_dropped(shard), 1);
    stop();
}
END_TEST

START_TEST(promise_3_a_resent_write_adds_once_and_returns_the_new_values)
{
    start_with_table(1, FEW_ROWS, "sgd");
    float *values = filled_with(3);
    float *result = filled_with(0);
    struct paramd_write_item item = {table, .values = values, .count = table_size(),
                                     .kind = PARAMD_ADD, .result = result};
    relay_cut_after(cluster.relays[0], _i, 0);
    assert_ok(paramd_write(client, &item, 1, &last_error));
    assert_one_cut(0, _i);
    ck_assert_mem_eq(result, values, item.count * sizeof *result);
    assert_table_is_all(3, 0);
    free(values);
    free(result);
    stop();
}
END_TEST

START_TEST(a_resent_set_reaches_every_shard)
{
    size_t shard = (size_t)_i / 2;
    start_with_table(2, FEW_ROWS, "sgd");
    relay_cut_after(cluster.relays[shard], _i % 2, 0);
    assert_ok(paramd_set(client, "table", &(struct paramd_option){"lr", 0.25}, 1, &last_error));
    assert_one_cut(shard, _i % 2);
    push_ones();
    assert_table_is_all(-0.25F, 0);
    stop();
}
END_TEST

START_TEST(a_resent_drop_succeeds_though_the_variable_is_gone)
{
    start_with_table(1, FEW_ROWS, "sgd");
    relay_cut_after(cluster.relays[0], _i, 0);
    assert_ok(paramd_drop(client, "table", &last_error));
    assert_one_cut(0, _i);
    assert_fails(paramd_open(client, "table", &table, &last_error), PARAMD_NOT_FOUND, "table");
    stop();
}
END_TEST

/* Each of two shards gets three requests: to create, to write the values and to commit. */
START_TEST(create_survives_a_cut_at_each_of_its_messages)
{
    static float values[FEW_ROWS * WIDTH];
    for (size_t i = 0; i < COUNT(values); i++)
        values[i] = (float)i;
    start(2);
    struct relay *relay = cluster.relays[_i / 6];
    relay_cut_after(relay, _i % 2, (unsigned)_i / 2 % 3);
    create_table(
        FEW_ROWS, "sgd",
        (struct paramd_init){PARAMD_INIT_VALUES, .values = values, .count = COUNT(values)});
    ck_assert_uint_eq(relay_faults(relay), 1);
    assert_table_is(values, 0);
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, promise_3_a_push_whose_request_or_reply_is_lost_is_applied_once, 0,
                        2);
    tcase_add_loop_test(tests, promise_3_a_push_cut_between_its_chunks_is_one_step, 0, 2);
    tcase_add_loop_test(tests, promise_3_hundreds_of_tickets_add_up_exactly_under_random_cuts, 0,
                        2);
    tcase_add_loop_test(tests, promise_3_a_resent_write_adds_once_and_returns_the_new_values, 0, 2);
    tcase_add_loop_test(tests, a_resent_set_reaches_every_shard, 0, 4);
    tcase_add_loop_test(tests, a_resent_drop_succeeds_though_the_variable_is_gone, 0, 2);
    tcase_add_loop_test(tests, create_survives_a_cut_at_each_of_its_messages, 0, 12);
}
