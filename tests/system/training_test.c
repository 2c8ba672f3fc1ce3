/* What pushes do to weights, slots and step counts. */
#include <stdlib.h>

#include "tests/support/fixture.h"

static const char *const rules[] = {"sgd", "momentum", "adagrad", "rmsprop", "adam", "lazy_adam"};

START_TEST(lazy_adam_with_defaults_gives_the_worked_values)
{
    start(1, NULL);
    paramd_variable *x = create(DEFINITION("x", (enum paramd_dtype)(_i % 2), SHAPE(1),
                                           .init.value = 1, .rule = "lazy_adam"));
    static const double expected[] = {0.999000003162, 0.998000005399, 0.997000007226};
    for (size_t i = 0; i < COUNT(expected); i++) {
        push(x, _i / 2 ? paramd_ids32((int32_t[]){0}, 1) : IDS(0), VALUES(0.1));
        assert_rows(x, ALL_ROWS, &expected[i], _i % 2 ? 1e-11 : 1e-6);
    }
    stop();
}
END_TEST

START_TEST(adam_moves_a_row_that_is_left_out_and_lazy_adam_does_not)
{
    start(3, NULL);
    paramd_variable *x =
        create(DEFINITION("x", PARAMD_FLOAT64, SHAPE(9), OPTIONS({"lr", 0.1}),
                          .rule = _i ? "lazy_adam" : "adam", .layout = PARAMD_LAYOUT_SPREAD));
    push(x, IDS(4), VALUES(2));
    push(x, IDS(5), VALUES(2));
    push(x, IDS(4), VALUES(2));
    assert_rows(x, IDS(4), VALUES(_i ? -0.185846230165 : -0.248806086247), 1e-11);
    stop();
}
END_TEST

START_TEST(a_repeated_id_advances_the_optimizer_once)
{
    start(1, NULL);
    paramd_variable *x = create(DEFINITION("x", SHAPE(5), .rule = "adagrad",
                                           OPTIONS({"lr", 1}, {"initial_accumulator", 0})));
    push(x, IDS(3, 3, 1), VALUES(1, 2, 0)); /* row 1 has a zero denominator */
    assert_rows(x, ALL_ROWS, VALUES(0, 0, 0, -1, 0), 0);
    double *accumulator = pull(x, IDS(3), "a");
    assert_close(accumulator[0], 9, 0);
    free(accumulator);
    stop();
}
END_TEST

static void assert_same(const paramd_variable *a, const paramd_variable *b, const char *slot)
{
    double *left = pull(a, ALL_ROWS, slot);
    double *right = pull(b, ALL_ROWS, slot);
    for (size_t i = 0; i < paramd_variable_rows(a) * paramd_variable_width(a); i++)
        assert_close(left[i], right[i], 0);
    free(left);
    free(right);
}

/* Large enough that each shard gets several chunks, and splits them over its threads. */
START_TEST(a_sparse_push_of_every_row_equals_the_dense_push)
{
    enum { ROWS = 10007, WIDTH = 67 };
    start(2, (const char *[]){"--threads", "3", NULL});
    paramd_variable *dense = create(DEFINITION("dense", SHAPE(ROWS, WIDTH), .rule = rules[_i]));
    paramd_variable *sparse = create(DEFINITION("sparse", SHAPE(ROWS, WIDTH), .rule = rules[_i]));
    static int64_t ids[ROWS];
    static double shuffled[ROWS][WIDTH];
    uint64_t seed = 1;
    for (int step = 0; step < 2; step++) {
        double *gradient = random_values(&seed, (size_t)ROWS * WIDTH);
        for (int64_t i = 0; i < ROWS; i++) {
            ids[i] = (i * 4001 + step) % ROWS;
            memcpy(shuffled[i], &gradient[ids[i] * WIDTH], sizeof shuffled[i]);
        }
        push(dense, ALL_ROWS, gradient);
        push(sparse, paramd_ids64(ids, ROWS), &shuffled[0][0]);
        free(gradient);
    }
    struct paramd_description *description;
    assert_ok(paramd_describe(client, "sparse", &description, &last_error));
    ck_assert_uint_eq(description->step, 2);
    assert_same(dense, sparse, NULL);
    for (size_t i = 0; i < description->slot_count; i++)
        assert_same(dense, sparse, description->slots[i]);
    paramd_free(description);
    stop();
}
END_TEST

enum { HISTORY_ROWS = 9001, HISTORY_WIDTH = 37, HISTORY_IDS = 12000 };

/* The weights of every rule in turn, after one seeded history of pushes of every kind. */
static double *train_every_rule(size_t shards, const char *threads, const char *instruction_set)
{
    enum { COUNT_EACH = HISTORY_ROWS * HISTORY_WIDTH };
    start(shards,
          (const char *[]){"--threads", threads, "--instruction-set", instruction_set, NULL});
    uint64_t seed = 7;
    double *gradient = random_values(&seed, (size_t)HISTORY_IDS * HISTORY_WIDTH);
    static int64_t ids[HISTORY_IDS];
    for (size_t i = 0; i < HISTORY_IDS; i++)
        ids[i] = (int64_t)(random_bits(&seed) % HISTORY_ROWS);

    double *all = calloc(COUNT(rules) * COUNT_EACH, sizeof *all);
    for (size_t r = 0; r < COUNT(rules); r++) {
        paramd_variable *x = create(DEFINITION(
            rules[r], (enum paramd_dtype)(r % 2), SHAPE(HISTORY_ROWS, HISTORY_WIDTH),
            .init = {PARAMD_INIT_TRUNCATED_NORMAL, .stddev = 0.1}, .seed = 5, .rule = rules[r]));
        push(x, paramd_ids64(ids, HISTORY_IDS), gradient);
        push(x, paramd_ids64(NULL, 0), NULL);
        push(x, IDS(17, 17), gradient); /* all on one shard */
        push(x, ALL_ROWS, gradient);
        push(x, paramd_ids64(ids, 100), gradient);
        ck_assert_uint_eq(step_of(rules[r]), 5);
        free(pull(x, paramd_ids64(NULL, 0), NULL));
        double *weights = pull(x, ALL_ROWS, NULL);
        memcpy(&all[r * COUNT_EACH], weights, COUNT_EACH * sizeof *all);
        free(weights);
    }
    free(gradient);
    stop();
    return all;
}

START_TEST(promise_1_results_do_not_depend_on_shards_threads_or_instruction_set)
{
    double *reference = train_every_rule(1, "1", "scalar");
    double *other = _i ? train_every_rule(3, "2", "auto") : train_every_rule(1, "4", "auto");
    size_t count = COUNT(rules) * HISTORY_ROWS * HISTORY_WIDTH;
    for (size_t i = 0; i < count; i++)
        assert_close(other[i], reference[i], 0);
    ck_assert(memcmp(reference, other, count * sizeof *other) == 0);
    free(reference);
    free(other);
}
END_TEST

START_TEST(a_new_learning_rate_reaches_every_shard)
{
    start(3, NULL);
    paramd_variable *x = create(DEFINITION("x", SHAPE(6), .rule = "sgd", OPTIONS({"lr", 0.1}),
                                           .layout = PARAMD_LAYOUT_SPREAD));
    push(x, ALL_ROWS, VALUES(1, 1, 1, 1, 1, 1));
    assert_ok(paramd_set(client, "x", &(struct paramd_option){"lr", 0.01}, 1, &last_error));
    push(x, ALL_ROWS, VALUES(1, 1, 1, 1, 1, 1));
    assert_rows(x, ALL_ROWS, VALUES(-0.11, -0.11, -0.11, -0.11, -0.11, -0.11), 1e-7);

    struct paramd_description *description;
    assert_ok(paramd_describe(client, "x", &description, &last_error));
    for (size_t shard = 0; shard < 3; shard++)
        ck_assert_uint_gt(description->shard_rows[shard], 0);
    assert_close(description->options[0].number, 0.01, 0);
    assert_close(description->definition->options[0].number, 0.1, 0);
    paramd_free(description);
    stop();
}
END_TEST

START_TEST(a_push_may_carry_an_lr_for_itself_alone)
{
    start(1, NULL);
    paramd_variable *x = create(DEFINITION("scalar", .rule = "sgd", OPTIONS({"lr", 1})));
    struct paramd_push_item item = {x, .gradient = &(float){1}, 1, .has_lr = true, .lr = 0.25};
    assert_ok(paramd_push(client, &item, 1, &last_error));
    push(x, ALL_ROWS, VALUES(1));
    assert_rows(x, ALL_ROWS, VALUES(-1.25), 0);
    stop();
}
END_TEST

START_TEST(a_batch_pulls_what_it_has_just_pushed_and_written)
{
    start(3, NULL);
    paramd_variable *a = create(DEFINITION("a", SHAPE(7), .rule = "sgd", OPTIONS({"lr", 1}),
                                           .layout = PARAMD_LAYOUT_SPREAD));
    paramd_variable *b = create(
        DEFINITION("b", PARAMD_FLOAT64, SHAPE(1, 2), .rule = "momentum", OPTIONS({"lr", 1})));
    float from_a[3] = {0};
    double from_b[2] = {0};
    struct paramd_batch batch = {
        .pushes = (struct paramd_push_item[]){{a, IDS(6), (float[]){1}, 1},
                                              {b, ALL_ROWS, VALUES(2, 3), 2, PARAMD_FLOAT64}},
        .push_count = 2,
        .writes =
            &(struct paramd_write_item){a, IDS(6, 0), (float[]){10, 20}, 2, .kind = PARAMD_ADD},
        .write_count = 1,
        .pulls = (struct paramd_pull_item[]){{a, IDS(0, 6, 1), from_a, 3},
                                             {b, ALL_ROWS, from_b, 2, PARAMD_FLOAT64, "a"}},
        .pull_count = 2,
    };
    assert_ok(paramd_run(client, &batch, &last_error));
    ck_assert(from_a[0] == 20 && from_a[1] == 9 && from_a[2] == 0);
    ck_assert(from_b[0] == 2 && from_b[1] == 3);
    stop();
}
END_TEST

START_TEST(direct_writes_change_weights_and_nothing_else)
{
    start(3, NULL);
    paramd_variable *x =
        create(DEFINITION("x", SHAPE(2), .rule = "adagrad", .locking = (enum paramd_locking)_i,
                          .layout = PARAMD_LAYOUT_SPREAD));
    write_rows(x, PARAMD_ASSIGN, ALL_ROWS, VALUES(1, 2));
    write_rows(x, PARAMD_SUB, IDS(1), VALUES(3));
    assert_rows(x, ALL_ROWS, VALUES(1, -1), 0);
    write_rows(x, PARAMD_ADD, IDS(0, 1, 0), VALUES(1, 2, 4));
    assert_rows(x, ALL_ROWS, VALUES(6, 1), 0);
    write_rows(x, PARAMD_ASSIGN, IDS(1, 1), VALUES(7, 8));
    write_rows(x, PARAMD_SUB, ALL_ROWS, VALUES(1, 1));
    write_rows(x, PARAMD_ADD, paramd_range(1, 1), VALUES(2));
    assert_rows(x, ALL_ROWS, VALUES(5, 9), 0);

    float result[3] = {0};
    struct paramd_write_item average = {
        x,     IDS(1, 0, 1), (float[]){100, 1, 1}, 3, .kind = PARAMD_MOVING_AVERAGE, .decay = 0.75,
        result};
    assert_ok(paramd_write(client, &average, 1, &last_error));
    ck_assert(result[0] == 7 && result[1] == 4 && result[2] == 7);

    double *accumulator = pull(x, ALL_ROWS, "a");
    ck_assert(accumulator[0] == 0.1F && accumulator[1] == 0.1F);
    free(accumulator);
    ck_assert_uint_eq(step_of("x"), 0);
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, lazy_adam_with_defaults_gives_the_worked_values, 0, 4);
    tcase_add_loop_test(tests, adam_moves_a_row_that_is_left_out_and_lazy_adam_does_not, 0, 2);
    tcase_add_test(tests, a_repeated_id_advances_the_optimizer_once);
    tcase_add_loop_test(tests, a_sparse_push_of_every_row_equals_the_dense_push, 0, COUNT(rules));
    tcase_add_loop_test(tests, promise_1_results_do_not_depend_on_shards_threads_or_instruction_set,
                        0, 2);
    tcase_add_test(tests, a_new_learning_rate_reaches_every_shard);
    tcase_add_test(tests, a_push_may_carry_an_lr_for_itself_alone);
    tcase_add_test(tests, a_batch_pulls_what_it_has_just_pushed_and_written);
    tcase_add_loop_test(tests, direct_writes_change_weights_and_nothing_else, 0, 3);
}
