/* Creating and listing variables, and how their rows spread over shards. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/fixture.h"

START_TEST(uneven_shards_return_rows_in_request_order)
{
    start(3, NULL);
    int64_t rows = _i ? 2 : 11;
    double values[11][2];
    for (int row = 0; row < rows; row++) {
        values[row][0] = row;
        values[row][1] = -row;
    }
    paramd_variable *x =
        create(DEFINITION("x", PARAMD_FLOAT64, SHAPE(rows, 2), .layout = PARAMD_LAYOUT_SPREAD,
                          .init = {PARAMD_INIT_VALUES, .values = values, (size_t)rows * 2}));
    int64_t ids[40];
    double expected[40][2];
    uint64_t seed = 3;
    for (size_t i = 0; i < COUNT(ids); i++) {
        ids[i] = (int64_t)(random_bits(&seed) % (uint64_t)rows);
        memcpy(expected[i], values[ids[i]], sizeof expected[i]);
    }
    assert_rows(x, paramd_ids64(ids, COUNT(ids)), &expected[0][0], 0);
    assert_rows(x, ALL_ROWS, &values[0][0], 0);
    assert_rows(x, paramd_range(1, (size_t)rows - 1), &values[1][0], 0);
    stop();
}
END_TEST

START_TEST(tensors_larger_than_a_default_grpc_message_make_the_round_trip)
{
    enum { FIVE_MIB = 5 << 18 };
    static const int64_t shapes[][2] = {{FIVE_MIB, 1}, {1, FIVE_MIB}, {1280, 1024}};
    start(2, NULL);
    paramd_variable *x =
        create(DEFINITION("x", .shape = shapes[_i], .rank = 2, .rule = "sgd", OPTIONS({"lr", 1})));
    uint64_t seed = 1;
    double *values = random_values(&seed, FIVE_MIB);
    push(x, ALL_ROWS, values);
    for (size_t i = 0; i < FIVE_MIB; i++)
        values[i] = -(float)values[i];
    assert_rows(x, ALL_ROWS, values, 0);
    ck_assert_uint_eq(step_of("x"), 1);
    free(values);
    stop();
}
END_TEST

START_TEST(no_shard_takes_much_more_than_its_share)
{
    enum { SHARDS = 4, ROWS = 100000, WIDTH = 64, TINY = 20, BATCH = 2048, STEPS = 5 };
    start(SHARDS, NULL);
    static int64_t ids[BATCH];
    static const float gradient[BATCH * WIDTH];
    struct paramd_push_item items[1 + TINY] = {
        {create(DEFINITION("table", SHAPE(ROWS, WIDTH), .rule = "sgd")), paramd_ids64(ids, BATCH),
         gradient, COUNT(gradient)}};
    for (int i = 1; i <= TINY; i++) {
        char name[16];
        snprintf(name, sizeof name, "bias%d", i);
        items[i] = (struct paramd_push_item){create(DEFINITION(name, SHAPE(8), .rule = "sgd")),
                                             ALL_ROWS, gradient, 8};
    }
    uint64_t seed = 2;
    for (int step = 0; step < STEPS; step++) {
        for (size_t i = 0; i < BATCH; i++) {
            int64_t id = (int64_t)(random_bits(&seed) % ROWS);
            ids[i] = _i == 0 ? id : _i == 1 ? id / 4 * 4 : id / 10;
        }
        assert_ok(paramd_push(client, items, COUNT(items), &last_error));
    }

    struct paramd_cluster_status *status;
    assert_ok(paramd_status(client, &status, &last_error));
    double rows = 0;
    double bytes = 0;
    for (size_t shard = 0; shard < SHARDS; shard++) {
        rows += (double)status->shards[shard]->rows_pushed;
        bytes += (double)status->shards[shard]->memory_bytes;
    }
    ck_assert_double_gt(rows, 0.8 * STEPS * BATCH);
    for (size_t shard = 0; shard < SHARDS; shard++) {
        ck_assert_double_le((double)status->shards[shard]->rows_pushed, 1.25 * rows / SHARDS);
        ck_assert_double_le((double)status->shards[shard]->memory_bytes, 1.25 * bytes / SHARDS);
    }
    paramd_free(status);
    stop();
}
END_TEST

START_TEST(initializers_have_their_distributions)
{
    enum { N = 201 * 501 };
    static const struct {
        struct paramd_init init;
        double mean, stddev, least, most;
    } cases[] = {
        {{PARAMD_INIT_CONSTANT, .value = 2.5}, 2.5, 0, 2.5, 2.5},
        {{PARAMD_INIT_UNIFORM, .low = -1, .high = 3}, 1, 1.1547, -1, 3},
        {{PARAMD_INIT_NORMAL, .mean = 1, .stddev = 2}, 1, 2, -12, 14},
        {{PARAMD_INIT_TRUNCATED_NORMAL, .mean = 1, .stddev = 2}, 1, 2 * 0.8796, -3, 5},
    };
    start(2, NULL);
    double *x = pull(create(DEFINITION("x", SHAPE(201, 501), cases[_i].init)), ALL_ROWS, NULL);
    double sum = 0;
    double squares = 0;
    double neighbours = 0;
    size_t outside = 0;
    for (size_t i = 0; i < N; i++) {
        sum += x[i];
        squares += pow(x[i] - cases[_i].mean, 2);
        neighbours += (x[i] - cases[_i].mean) * (x[(i + 1) % N] - cases[_i].mean);
        outside += !(x[i] >= cases[_i].least && x[i] <= cases[_i].most);
    }
    assert_close(sum / N, cases[_i].mean, 0.03);
    assert_close(sqrt(squares / N), cases[_i].stddev, 0.01);
    assert_close(neighbours / N, 0, 0.06);
    ck_assert_uint_eq(outside, 0);
    free(x);
    stop();
}
END_TEST

static double first_value(const char *name, uint64_t seed)
{
    double *x =
        pull(create(DEFINITION(name, .init = {PARAMD_INIT_UNIFORM, .high = 1}, .seed = seed)),
             ALL_ROWS, NULL);
    double value = x[0];
    free(x);
    assert_ok(paramd_drop(client, name, &last_error));
    return value;
}

START_TEST(random_values_depend_on_the_name_and_the_seed)
{
    start(1, NULL);
    ck_assert(first_value("a", 0) == first_value("a", 0));
    ck_assert(first_value("a", 0) != first_value("a", 1));
    ck_assert(first_value("a", 0) != first_value("b", 0));
    stop();
}
END_TEST

START_TEST(creating_again_compares_the_original_definition)
{
    start(2, NULL);
    struct paramd_definition definition = {
        "größe/w", SHAPE(2), .rule = "adam",
        .init = {PARAMD_INIT_VALUES, .values = (float[]){1, 2}, 2}};
    paramd_variable *x = create(&definition);
    assert_ok(paramd_set(client, "größe/w", &(struct paramd_option){"lr", 5}, 1, &last_error));
    definition.init.values = (float[]){3, 4};
    definition.options = &(struct paramd_option){"lr", 0.001}; /* the default, spelled out */
    definition.option_count = 1;
    ck_assert_ptr_eq(create(&definition), x);
    assert_rows(x, ALL_ROWS, VALUES(1, 2), 0);

    definition.options = &(struct paramd_option){"lr", 5};
    definition.shape = (int64_t[]){1, 2};
    definition.rank = 2;
    assert_fails(paramd_create(client, &definition, NULL, &last_error), PARAMD_CONFLICT,
                 "its shape is (2), not (1, 2); its lr is 0.001, not 5");
    assert_rows(x, ALL_ROWS, VALUES(1, 2), 0);
    stop();
}
END_TEST

START_TEST(a_variable_may_have_no_rows)
{
    start(2, NULL);
    paramd_variable *x =
        create(DEFINITION("x", SHAPE(0, 4), .rule = "adam", .init.kind = PARAMD_INIT_VALUES,
                          .layout = (enum paramd_layout)(_i + 1)));
    push(x, ALL_ROWS, NULL);
    free(pull(x, ALL_ROWS, "m"));
    ck_assert_uint_eq(step_of("x"), 1);
    stop();
}
END_TEST

START_TEST(thousands_of_variables_are_listed_in_order_and_pushed_in_one_call)
{
    enum { VARIABLES = 2100 };
    start(_i + 1, NULL);
    static struct paramd_push_item items[VARIABLES];
    static const float one = 1;
    char name[16];
    for (int i = VARIABLES; i--;) {
        snprintf(name, sizeof name, "v%04d", i);
        items[i] =
            (struct paramd_push_item){create(DEFINITION(name, .rule = "sgd")), ALL_ROWS, &one, 1};
    }
    assert_ok(paramd_push(client, items, VARIABLES, &last_error));

    struct paramd_listing *listing;
    assert_ok(paramd_list(client, &listing, &last_error));
    ck_assert_uint_eq(listing->count, VARIABLES);
    for (int i = 0; i < VARIABLES; i++) {
        snprintf(name, sizeof name, "v%04d", i);
        ck_assert_str_eq(listing->variables[i]->definition->name, name);
        ck_assert(listing->variables[i]->complete && listing->variables[i]->step == 1);
    }
    paramd_free(listing);
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, uneven_shards_return_rows_in_request_order, 0, 2);
    tcase_add_loop_test(tests, tensors_larger_than_a_default_grpc_message_make_the_round_trip, 0,
                        3);
    tcase_add_loop_test(tests, no_shard_takes_much_more_than_its_share, 0, 3);
    tcase_add_loop_test(tests, initializers_have_their_distributions, 0, 4);
    tcase_add_test(tests, random_values_depend_on_the_name_and_the_seed);
    tcase_add_test(tests, creating_again_compares_the_original_definition);
    tcase_add_loop_test(tests, a_variable_may_have_no_rows, 0, 2);
    tcase_add_loop_test(tests, thousands_of_variables_are_listed_in_order_and_pushed_in_one_call, 0,
                        2);
}
