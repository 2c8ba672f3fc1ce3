/*
 * Seeded mixtures of rules, stages, dtypes, widths and locking give the same bits on three shards
 * of any device as on one scalar CPU shard.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/system/shorthand.h"

enum { ROUNDS = 8, TRIALS = 30, STEPS = 8 };

static const char *const rules[] = {"sgd",
                                    "momentum nesterov=1",
                                    "adagrad",
                                    "rowwise_adagrad",
                                    "rowwise_adagrad eps=0",
                                    "rmsprop centered=1 momentum=0.5",
                                    "adam",
                                    "lazy_adam convention=pytorch",
                                    "amsgrad",
                                    "nesterov lr=0.1",
                                    "add_sign",
                                    "power_sign",
                                    "variational_sgd examples=100 burnin=1",
                                    "ftrl l1=0.01",
                                    "ftrl lr_power=-0.3",
                                    "adadelta",
                                    "adamax",
                                    "lazy_nadam",
                                    "radam beta2=0.9",
                                    "lazy_lion",
                                    "partial_rowwise_adam"};

static const char *const penalties[] = {"l1",       "l2",          "group_rows",
                                        "max_rows", "max_columns", "group_columns"};
static const char *const stages[] = {"weight_decay=0.1", "noise=0.01",  "average=0.9",
                                     "save_step=1",      "save_grad=1", "rounding=nearest"};
static const char *const projections[] = {"nonnegative", "nonnegative", "simplex_columns"};

static const struct paramd_init inits[] = {{PARAMD_INIT_CONSTANT, 0.25},
                                           {PARAMD_INIT_UNIFORM, .low = -1, .high = 1},
                                           {PARAMD_INIT_NORMAL, .mean = 0.1, .stddev = 0.5},
                                           {PARAMD_INIT_TRUNCATED_NORMAL, .stddev = 0.5}};

/* Around the sizes of a vector, a team, a warp's pass and a tile. */
static const int64_t widths[] = {1, 2, 3, 4, 5, 8, 13, 16, 32, 33, 64, 100, 128, 131, 515, 1100};

#define PICK(seed, array) (array)[random_bits(seed) % COUNT(array)]

static bool one_in(uint64_t *seed, unsigned chances)
{
    return random_bits(seed) % chances == 0;
}

static void choose_optimizer(uint64_t *seed, size_t trial, char *text)
{
    text = stpcpy(text, rules[trial % COUNT(rules)]);
    if (one_in(seed, 3))
        return;
    if (one_in(seed, 2))
        text += sprintf(text, " penalty=%s penalty_scale=0.1", PICK(seed, penalties));
    if (one_in(seed, 4))
        text += sprintf(text, " projection=%s", PICK(seed, projections));
    for (size_t i = 0; i < COUNT(stages); i++)
        if (one_in(seed, 3))
            text += sprintf(text, " %s", stages[i]);
}

/* Everything that a client saw, in order. */
struct history {
    FILE *stream;
    char *bytes;
    size_t size;
    size_t steps_taken;
};

static void record_pull(struct history *history, const paramd_variable *x, struct paramd_rows rows,
                        const char *slot, size_t width)
{
    size_t count = (rows.kind == PARAMD_ALL_ROWS ? paramd_variable_rows(x) : rows.count) * width;
    void *values = calloc(count + 1, sizeof(double));
    struct paramd_pull_item item = {x, rows, values, count, arithmetic_of(x), slot};
    assert_ok(paramd_pull(client, &item, 1, &last_error));
    fwrite(values, paramd_dtype_size(item.dtype), count, history->stream);
    free(values);
}

/* Some mixtures are refused, and that must be the same too. */
static void take_step(struct history *history, uint64_t *seed, const paramd_variable *x)
{
    int64_t ids[40];
    for (size_t i = 0; i < COUNT(ids); i++)
        ids[i] = (int64_t)(random_bits(seed) % paramd_variable_rows(x));
    struct paramd_rows rows = one_in(seed, 2) ? ALL_ROWS : paramd_ids64(ids, COUNT(ids));
    size_t count = elements_in(x, rows);
    enum paramd_dtype dtype = arithmetic_of(x);
    double *values = random_values(seed, count);
    /* Some of them are subnormal, or their squares are. */
    double tiny = pow(dtype == PARAMD_FLOAT64 ? 1e-308 : 1e-38, one_in(seed, 2) ? 1 : 0.51);
    for (size_t i = 0, shrinks = one_in(seed, 4); shrinks && i < count; i++)
        values[i] *= 10 * tiny;
    void *typed = from_doubles(values, count, dtype);
    void *result = calloc(count, sizeof(double));
    struct paramd_push_item push = {x, rows, typed, count, dtype};
    struct paramd_write_item write = {x, rows, typed, count, dtype, .decay = 0.7, result};
    write.kind = (enum paramd_write_kind)(random_bits(seed) % 4);
    enum paramd_code code = one_in(seed, 4) ? paramd_write(client, &write, 1, &last_error)
                                            : paramd_push(client, &push, 1, &last_error);
    ck_assert_msg(code == PARAMD_OK || code == PARAMD_INVALID, "%s", last_error.message);
    history->steps_taken += code == PARAMD_OK;
    fwrite(result, paramd_dtype_size(dtype), count, history->stream);
    record_pull(history, x, paramd_ids64(ids, COUNT(ids)), NULL, paramd_variable_width(x));
    if (one_in(seed, 4))
        fputc(try_set("x", one_in(seed, 2) ? "beta=0.5" : "beta=0.8"), history->stream);
    free(values);
    free(typed);
    free(result);
}

static struct history run_trial(paramd_client *on, size_t trial, char *text)
{
    struct history history = {0};
    history.stream = open_memstream(&history.bytes, &history.size);
    uint64_t seed = trial;
    choose_optimizer(&seed, trial, text);
    int64_t width = PICK(&seed, widths);
    int64_t rows = 1 + (int64_t)(random_bits(&seed) % (uint64_t)(12000 / width));
    struct paramd_definition definition = {"x",
                                           (enum paramd_dtype)(random_bits(&seed) % 4),
                                           SHAPE(rows, width),
                                           PICK(&seed, inits),
                                           .locking = (enum paramd_locking)(random_bits(&seed) % 3),
                                           .layout = one_in(&seed, 3) ? PARAMD_LAYOUT_AUTO
                                                                      : PARAMD_LAYOUT_SPREAD};
    client = on;
    paramd_variable *x;
    enum paramd_code code = try_create(text, &definition, &x);
    if (code) {
        definition.locking = PARAMD_MUTEX;
        definition.layout = PARAMD_LAYOUT_AUTO;
        code = try_create(text, &definition, &x);
    }
    if (!code) {
        for (size_t step = 0; step < STEPS; step++)
            take_step(&history, &seed, x);
        struct paramd_description *now;
        assert_ok(paramd_describe(client, "x", &now, &last_error));
        record_pull(&history, x, ALL_ROWS, NULL, (size_t)width);
        for (size_t i = 0; i < now->slot_count; i++)
            record_pull(&history, x, ALL_ROWS, now->slots[i], now->slot_widths[i]);
        paramd_free(now);
        drop("x");
    }
    fclose(history.stream);
    return history;
}

START_TEST(promise_1_results_do_not_depend_on_the_device)
{
    struct test_cluster plain;
    cluster_start(&plain, 1,
                  (const char *[]){"--device", "cpu", "--instruction-set", "scalar", NULL});
    start(3, NULL);
    paramd_client *tested = client;
    paramd_client *reference = cluster_connect(&plain, NULL);
    size_t steps_taken = 0;
    for (size_t trial = _i * TRIALS; trial < (_i + 1U) * TRIALS; trial++) {
        char text[RECIPE_MAX_TEXT];
        struct history expected = run_trial(reference, trial, text);
        struct history actual = run_trial(tested, trial, text);
        ck_assert_msg(actual.size == expected.size &&
                          memcmp(actual.bytes, expected.bytes, actual.size) == 0,
                      "trial %zu differs: %s", trial, text);
        steps_taken += actual.steps_taken;
        free(expected.bytes);
        free(actual.bytes);
    }
    ck_assert_uint_gt(steps_taken, TRIALS * STEPS / 2);
    paramd_close(reference);
    cluster_stop(&plain);
    stop();
}
END_TEST

START_TEST(a_row_whose_squares_are_subnormal_has_no_penalty)
{
    start(1, NULL);
    paramd_variable *x =
        create_with("sgd lr=1 penalty=max_rows penalty_scale=0.1",
                    DEFINITION("x", PARAMD_FLOAT64, SHAPE(1, 2), {.value = 1e-158}));
    push(x, ALL_ROWS, VALUES(0, 0));
    assert_rows(x, ALL_ROWS, VALUES(1e-158, 1e-158), 0);
    stop();
}
END_TEST

/* Wider than a chunk, and than what a GPU shard keeps ready to stage one in. */
START_TEST(a_very_wide_row_is_pushed_and_pulled)
{
    enum { WIDTH = 700001 };
    start(1, NULL);
    paramd_variable *x = create_with("sgd lr=1", DEFINITION("x", SHAPE(3, WIDTH)));
    uint64_t seed = 1;
    double *values = random_values(&seed, WIDTH);
    write_rows(x, PARAMD_ASSIGN, IDS(2), values);
    assert_rows(x, IDS(2), values, 1e-7);
    push(x, IDS(2), values);
    memset(values, 0, WIDTH * sizeof *values);
    assert_rows(x, IDS(2), values, 0);
    free(values);
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, promise_1_results_do_not_depend_on_the_device, 0, ROUNDS);
    tcase_add_test(tests, a_row_whose_squares_are_subnormal_has_no_penalty);
    tcase_add_test(tests, a_very_wide_row_is_pushed_and_pulled);
}
