/* Bad input: a clear error, and nothing changed. */
#include <math.h>
#include <stdlib.h>

#include "tests/support/fixture.h"

enum { ROWS = 12, WIDTH = 2, ALL = ROWS * WIDTH };

static const float ones[ALL] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
                                1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

static paramd_variable *create_spread(const char *name)
{
    return create(DEFINITION(name, SHAPE(ROWS, WIDTH), .rule = "momentum", OPTIONS({"lr", 1}),
                             .layout = PARAMD_LAYOUT_SPREAD));
}

/* Also that no lock is left held. */
static void assert_untouched(const paramd_variable *variable)
{
    static const double zeros[ALL];
    assert_rows(variable, ALL_ROWS, zeros, 0);
    double *slot = pull(variable, ALL_ROWS, "a");
    ck_assert_mem_eq(slot, zeros, sizeof zeros);
    free(slot);
    ck_assert_uint_eq(step_of(paramd_variable_name(variable)), 0);
    push(variable, IDS(5), VALUES(1, 2));
    assert_rows(variable, IDS(5), VALUES(-1, -2), 0);
}

START_TEST(promise_4_an_invalid_request_changes_nothing_and_names_its_cause)
{
    start(3, NULL);
    paramd_variable *good = create_spread("good");
    paramd_variable *x = create_spread("x");
    paramd_variable *frozen = create(DEFINITION("frozen", SHAPE(1)));
    const struct {
        struct paramd_push_item item;
        const char *cause;
    } cases[] = {
        {{x, IDS(0, 1), ones, 6}, "variable 'x': 2 rows of width 2 have 4 elements"},
        {{x, ALL_ROWS, ones, ALL - 1}, "but the count is 23"},
        {{x, IDS(0), ones, 2, PARAMD_FLOAT64}, "dtype is float64, but must be float32"},
        {{x, IDS(0, -1), ones, 4}, "id -1 at offset 1"},
        {{x, IDS(0, 1, ROWS), ones, 6}, "id 12 at offset 2"},
        {{x, paramd_ids32((int32_t[]){INT32_MIN}, 1), ones, 2}, "id -2147483648 at offset 0"},
        {{x, IDS(0, 1), (float[]){1, 1, 1, NAN}, 4}, "offset 3 is NaN"},
        {{x, IDS(0), (float[]){-INFINITY, 1}, 2}, "offset 0 is infinite"},
        {{x, IDS(0), (float[]){1, 2e19F}, 2}, "whose square overflows"},
        {{x, IDS(4, 4), (float[]){1e19F, 0, 1e19F, 0}, 4}, "sum for the repeated id 4"},
        {{x, IDS(0), NULL, 2}, "NULL"},
        {{x, paramd_range(0, 1), ones, 2}, "not a range"},
        {{x, IDS(0), ones, 2, .has_lr = true, .lr = -1}, "lr must be"},
        {{x, IDS(0), ones, 2, .lr = 1}, "has_lr"},
        {{frozen, ALL_ROWS, ones, 1}, "no optimizer"},
        {{NULL, ALL_ROWS, ones, 1}, "no variable"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct paramd_push_item items[] = {{good, ALL_ROWS, ones, ALL}, cases[i].item};
        assert_fails(paramd_push(client, items, 2, &last_error), PARAMD_INVALID, cases[i].cause);
        ck_assert_int_eq(last_error.outcome, PARAMD_NOT_APPLIED);
    }

    struct paramd_push_item valid = {good, ALL_ROWS, ones, ALL};
    float out[ALL];
    struct paramd_batch batch = {
        &valid, 1, .pull_count = 1,
        .pulls = &(struct paramd_pull_item){x, ALL_ROWS, out, ALL, .slot = "v"}};
    assert_fails(paramd_run(client, &batch, &last_error), PARAMD_INVALID, "no slot 'v'; it has a");
    batch.pulls = &(struct paramd_pull_item){x, paramd_range(11, 2), out, 4};
    assert_fails(paramd_run(client, &batch, &last_error), PARAMD_INVALID, "[11, 13)");
    batch.pull_count = 0;
    batch.writes =
        &(struct paramd_write_item){x, IDS(0), ones, 2, .kind = PARAMD_MOVING_AVERAGE, 2};
    batch.write_count = 1;
    assert_fails(paramd_run(client, &batch, &last_error), PARAMD_INVALID, "decay");
    valid.reserved[0] = 1;
    assert_fails(paramd_push(client, &valid, 1, &last_error), PARAMD_UNSUPPORTED, "reserved");
    paramd_variable *missing;
    assert_fails(paramd_open(client, "y", &missing, &last_error), PARAMD_NOT_FOUND, "'y'");

    assert_untouched(good);
    assert_untouched(x);
    stop();
}
END_TEST

START_TEST(a_handle_to_a_dropped_or_redefined_variable_is_refused)
{
    start(3, NULL);
    paramd_client *other = cluster_connect(&cluster, NULL);
    paramd_variable *old;
    create_spread("x");
    assert_ok(paramd_open(other, "x", &old, &last_error));
    struct paramd_push_item item = {old, ALL_ROWS, ones, ALL};
    assert_fails(paramd_push(client, &item, 1, &last_error), PARAMD_INVALID, "another client");

    assert_ok(paramd_drop(client, "x", &last_error));
    assert_fails(paramd_push(other, &item, 1, &last_error), PARAMD_NOT_FOUND, "no variable 'x'");
    assert_fails(paramd_drop(client, "x", &last_error), PARAMD_NOT_FOUND, "no variable 'x'");
    create(DEFINITION("x", SHAPE(ALL), .rule = "sgd", .layout = PARAMD_LAYOUT_SPREAD));
    assert_fails(paramd_push(other, &item, 1, &last_error), PARAMD_CONFLICT, "open it again");
    ck_assert_uint_eq(step_of("x"), 0);
    paramd_close(other);
    stop();
}
END_TEST

START_TEST(a_push_that_only_some_shards_take_says_so)
{
    start(3, NULL);
    paramd_variable *x = create_spread("x");
    paramd_variable *whole = create(DEFINITION("whole", SHAPE(1), .rule = "sgd"));
    paramd_client *other = cluster_connect(&cluster, NULL);
    assert_ok(paramd_drop(other, "whole", &last_error));
    paramd_close(other);
    struct paramd_push_item items[] = {{x, ALL_ROWS, ones, ALL}, {whole, ALL_ROWS, ones, 1}};
    assert_fails(paramd_push(client, items, 2, &last_error), PARAMD_NOT_FOUND, "applied in part");
    ck_assert_int_eq(last_error.outcome, PARAMD_PARTLY_APPLIED);
    stop();
}
END_TEST

static void assert_no_variables(void)
{
    struct paramd_cluster_status *status;
    assert_ok(paramd_status(client, &status, &last_error));
    for (size_t shard = 0; shard < status->shard_count; shard++) {
        ck_assert_int_eq(status->shards[shard]->code, PARAMD_OK);
        ck_assert_uint_eq(status->shards[shard]->variables, 0);
        ck_assert_uint_eq(status->shards[shard]->memory_bytes, 0);
    }
    paramd_free(status);
}

START_TEST(a_bad_definition_is_refused_and_leaves_nothing_behind)
{
    start(3, (const char *[]){"--memory-limit", "1M", NULL});
    const struct {
        struct paramd_definition definition;
        enum paramd_code code;
        const char *cause;
    } cases[] = {
        {{""}, PARAMD_INVALID, "1 to 255 bytes"},
        {{"a\nb"}, PARAMD_INVALID, "U+000A"},
        {{"caf\xe9"}, PARAMD_INVALID, "UTF-8"},
        {{"x", (enum paramd_dtype)9}, PARAMD_INVALID, "dtype"},
        {{"x", SHAPE(-2)}, PARAMD_INVALID, "axis 0"},
        {{"x", SHAPE(2, 0)}, PARAMD_INVALID, "axis 1"},
        {{"x", SHAPE(1, 1L << 40, 1L << 40)}, PARAMD_EXHAUSTED, "a row has at most"},
        {{"x", SHAPE(INT64_MAX, 2)}, PARAMD_EXHAUSTED, "a variable has at most"},
        {{"x", SHAPE(1L << 43)}, PARAMD_EXHAUSTED, "MiB that its memory-limit leaves"},
        {{"x", SHAPE(1 << 19), .layout = PARAMD_LAYOUT_WHOLE}, PARAMD_EXHAUSTED, "needs 2.0 MiB"},
        {{"y", SHAPE(1 << 19), .layout = PARAMD_LAYOUT_WHOLE}, PARAMD_EXHAUSTED, "needs 2.0 MiB"},
        {{"x", .rule = "adma"}, PARAMD_INVALID, "no rule 'adma'; there are sgd,"},
        {{"x", .rule = "sgd", OPTIONS({"beta1", 0.9})}, PARAMD_INVALID, "no option 'beta1'"},
        {{"x", .rule = "adam", OPTIONS({"beta1", 1})}, PARAMD_INVALID, "below 1"},
        {{"x", .rule = "adam", OPTIONS({"lr", NAN})}, PARAMD_INVALID, "lr must be"},
        {{"x", .rule = "adam", OPTIONS({"lr", .text = "big"})}, PARAMD_INVALID, "a number"},
        {{"x", .rule = "adam", OPTIONS({"lr", 1}, {"lr", 2})}, PARAMD_INVALID, "twice"},
        {{"x", .rule = "adam", OPTIONS({"convention", .text = "jax"})}, PARAMD_INVALID, "pytorch"},
        {{"x", OPTIONS({"lr", 1})}, PARAMD_INVALID, "no rule"},
        {{"x", .init = {PARAMD_INIT_UNIFORM, .low = 1}}, PARAMD_INVALID, "above its high"},
        {{"x", .init = {PARAMD_INIT_NORMAL, .stddev = -1}}, PARAMD_INVALID, "stddev"},
        {{"x", .init = {.stddev = 1}}, PARAMD_INVALID, "only the normal"},
        {{"x", .init = {.value = 1e39}}, PARAMD_INVALID, "finite in float32"},
        {{"x", SHAPE(3), .init = {PARAMD_INIT_VALUES, .values = ones, 2}}, PARAMD_INVALID, "has 2"},
        {{"x", .init = {PARAMD_INIT_VALUES, .values = &(float){NAN}, 1}}, PARAMD_INVALID, "NaN"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_fails(paramd_create(client, &cases[i].definition, NULL, &last_error), cases[i].code,
                     cases[i].cause);
        assert_no_variables();
    }
    stop();
}
END_TEST

START_TEST(a_bad_option_changes_none_of_the_others)
{
    start(2, NULL);
    paramd_variable *x = create_spread("x");
    struct paramd_option options[] = {{"lr", 5}, {"momentum", 1}};
    assert_fails(paramd_set(client, "x", options, 2, &last_error), PARAMD_INVALID, "momentum");
    options[1] = (struct paramd_option){"convention", .text = "pytorch"};
    assert_fails(paramd_set(client, "x", options, 2, &last_error), PARAMD_INVALID, "is fixed");
    assert_fails(paramd_set(client, "y", options, 1, &last_error), PARAMD_NOT_FOUND, "'y'");
    assert_untouched(x);
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, promise_4_an_invalid_request_changes_nothing_and_names_its_cause);
    tcase_add_test(tests, a_handle_to_a_dropped_or_redefined_variable_is_refused);
    tcase_add_test(tests, a_push_that_only_some_shards_take_says_so);
    tcase_add_test(tests, a_bad_definition_is_refused_and_leaves_nothing_behind);
    tcase_add_test(tests, a_bad_option_changes_none_of_the_others);
}
