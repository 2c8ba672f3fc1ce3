/* Legal input at the edges: very large values, very short-lived clients, and one bad race. */
#include <math.h>
#include <stdlib.h>

#include "tests/support/threads.h"
#include "tests/system/shorthand.h"

enum { ROWS = 12, WIDE_ROW = 67 };

static void read_floats(const paramd_variable *variable, float *out, size_t count)
{
    assert_ok(paramd_pull(client, &(struct paramd_pull_item){variable, ALL_ROWS, out, count}, 1,
                          &last_error));
}

static void push_float(const paramd_variable *variable, float gradient)
{
    assert_ok(paramd_push(client, &(struct paramd_push_item){variable, ALL_ROWS, &gradient, 1}, 1,
                          &last_error));
}

START_TEST(each_new_client_rounds_with_new_random_bits)
{
    enum { CLIENTS = 60 };
    start(2, NULL);
    const struct paramd_definition *definition = DEFINITION(
        "x", PARAMD_FLOAT16, SHAPE(ROWS), .init.value = 1, .layout = PARAMD_LAYOUT_SPREAD);
    paramd_variable *x = create(definition);
    float values[ROWS];
    for (size_t i = 0; i < ROWS; i++)
        values[i] = 0x1p-11F; /* half of the spacing at 1 */
    for (int i = 0; i < CLIENTS; i++) {
        paramd_client *brief = cluster_connect(&cluster, NULL);
        paramd_variable *own;
        assert_ok(_i ? paramd_create(brief, definition, &own, &last_error)
                     : paramd_open(brief, "x", &own, &last_error));
        struct paramd_write_item add = {own, ALL_ROWS, values, ROWS, .kind = PARAMD_ADD};
        assert_ok(paramd_write(brief, &add, 1, &last_error));
        paramd_close(brief);
    }
    read_floats(x, values, ROWS);
    for (size_t i = 0; i < ROWS; i++)
        assert_close(values[i], 1 + CLIENTS * 0x1p-11, 16 * 0x1p-10);
    stop();
}
END_TEST

START_TEST(a_sum_too_large_for_the_weights_changes_no_shard)
{
    start(3, NULL);
    paramd_variable *x = create(DEFINITION("x", PARAMD_FLOAT16, SHAPE(ROWS),
                                           OPTIONS({"rounding", .text = "nearest"}),
                                           .layout = PARAMD_LAYOUT_SPREAD));
    struct paramd_write_item add = {x, IDS(0, 0, 1, 2, 3), (float[]){40000, 40000, 1, 1, 1}, 5,
                                    .kind = PARAMD_ADD};
    assert_fails(paramd_write(client, &add, 1, &last_error), PARAMD_INVALID, "repeated id 0");
    float values[ROWS];
    read_floats(x, values, ROWS);
    for (size_t i = 0; i < ROWS; i++)
        assert_close(values[i], 0, 0);
    stop();
}
END_TEST

START_TEST(huge_gradients_leave_the_weights_finite)
{
    const struct {
        struct paramd_definition definition;
        float gradient;
    } cases[] = {
        {{"a", PARAMD_FLOAT16, .rule = "sgd", OPTIONS({"lr", 1}, {"weight_decay", 0.01})}, 1e5F},
        {{"b", .init.value = 1, .rule = "ftrl", OPTIONS({"lr_power", -2})}, 1e10F},
        {{"c", .init.value = 1e19, .rule = "lazy_adam",
          OPTIONS({"penalty", .text = "l2"}, {"penalty_scale", 1})},
         1e19F},
    };
    start(1, NULL);
    for (size_t i = 0; i < COUNT(cases); i++) {
        paramd_variable *x = create(&cases[i].definition);
        for (int step = 0; step < 3; step++)
            push_float(x, cases[i].gradient);
        float weight = NAN;
        read_floats(x, &weight, 1);
        ck_assert_msg(isfinite(weight) && (i > 0 || weight == -65504), "case %zu gave %g", i,
                      weight);
    }
    stop();
}
END_TEST

/* In each, a slot's true value, or its rounded one, is more than the dtype holds. */
static const char *const overflowing[] = {
    "adagrad",
    "adagrad weight_decay=0.01",
    "rowwise_adagrad",
    "rowwise_adagrad penalty=l2 penalty_scale=1",
    "ftrl",
    "variational_sgd examples=1 rho=0.3",
    "rmsprop lr=1e38 momentum=0.9",
    "adadelta eps=3e38",
    "partial_rowwise_adam",
};

static void assert_slots_finite(const paramd_variable *variable, const char *recipe)
{
    struct paramd_description *description;
    assert_ok(paramd_describe(client, "x", &description, &last_error));
    for (size_t s = 0; s < description->slot_count; s++) {
        double wide[WIDE_ROW];
        float narrow[WIDE_ROW];
        bool is_wide = paramd_variable_dtype(variable) == PARAMD_FLOAT64;
        struct paramd_pull_item item = {variable,
                                        ALL_ROWS,
                                        is_wide ? (void *)wide : narrow,
                                        description->slot_widths[s],
                                        paramd_variable_dtype(variable),
                                        .slot = description->slots[s]};
        assert_ok(paramd_pull(client, &item, 1, &last_error));
        for (size_t i = 0; i < item.count; i++)
            ck_assert_msg(isfinite(is_wide ? wide[i] : narrow[i]), "%s: %s is not finite", recipe,
                          item.slot);
    }
    paramd_free(description);
}

static void push_everywhere(const paramd_variable *variable, double value)
{
    double gradient[WIDE_ROW];
    for (size_t i = 0; i < WIDE_ROW; i++)
        gradient[i] = value;
    push(variable, ALL_ROWS, gradient);
}

START_TEST(slots_stop_at_the_largest_number_and_the_row_still_moves)
{
    const struct paramd_definition definitions[] = {
        {"x", PARAMD_FLOAT32, SHAPE(1, WIDE_ROW)},
        {"x", PARAMD_FLOAT64, SHAPE(1, WIDE_ROW)},
        {"x", PARAMD_FLOAT32, SHAPE(1, WIDE_ROW), .locking = PARAMD_LOCK_FREE}};
    const struct paramd_definition *definition = &definitions[_i];
    double largest =
        definition->dtype == PARAMD_FLOAT64 ? nextafter(0x1p512, 0) : nextafterf(0x1p64F, 0);
    start(1, NULL);
    for (size_t i = 0; i < COUNT(overflowing); i++) {
        paramd_variable *x;
        enum paramd_code code = try_create(overflowing[i], definition, &x);
        if (code && strstr(last_error.message, "lock_free"))
            continue;
        assert_ok(code);
        for (int step = 0; step < 8; step++) {
            push_everywhere(x, step % 2 ? -largest : largest);
            assert_slots_finite(x, overflowing[i]);
        }
        write_rows(x, PARAMD_ASSIGN, ALL_ROWS, (const double[WIDE_ROW]){0});
        push_everywhere(x, largest / 1024);
        double *weights = pull(x, ALL_ROWS, NULL);
        ck_assert_msg(isfinite(*weights) && *weights != 0, "%s gave %g", overflowing[i], *weights);
        free(weights);
        drop("x");
    }
    stop();
}
END_TEST

START_TEST(a_batch_that_cannot_be_clipped_is_refused)
{
    start(1, NULL);
    paramd_variable *x = create(DEFINITION("x", .rule = "momentum"));
    paramd_variable *wild = create(DEFINITION("wild", .rule = "sgd", OPTIONS({"lr", 1e30})));
    struct paramd_push_item items[] = {{x, ALL_ROWS, &(float){10}, 1},
                                       {wild, ALL_ROWS, &(float){1e19F}, 1}};
    struct paramd_batch batch = {items, 2, .clip_global_norm = 1};
    assert_fails(paramd_run(client, &batch, &last_error), PARAMD_INVALID, "not finite");
    items[1] = items[0];
    assert_fails(paramd_run(client, &batch, &last_error), PARAMD_INVALID, "only once");
    ck_assert_uint_eq(step_of("x") + step_of("wild"), 0);
    stop();
}
END_TEST

START_TEST(an_option_that_would_be_ignored_is_refused)
{
    start(1, NULL);
    assert_fails(paramd_create(client, DEFINITION("x", .rule = "sgd", OPTIONS({"gamma", 0.5})),
                               NULL, &last_error),
                 PARAMD_INVALID, "gamma has no effect without schedule");
    stop();
}
END_TEST

enum { RACERS = 4, RACED_WIDTH = 4096, RACED_PUSHES = 500 };

static void push_ones(size_t index)
{
    (void)index;
    paramd_client *own = cluster_connect(&cluster, NULL);
    paramd_variable *x;
    assert_ok(paramd_open(own, "x", &x, &last_error));
    float ones[RACED_WIDTH];
    for (size_t i = 0; i < RACED_WIDTH; i++)
        ones[i] = 1;
    for (int i = 0; i < RACED_PUSHES; i++)
        assert_ok(paramd_push(own, &(struct paramd_push_item){x, ALL_ROWS, ones, RACED_WIDTH}, 1,
                              &last_error));
    paramd_close(own);
}

START_TEST(ftrl_loses_no_update_even_under_hogwild)
{
    start(1, (const char *[]){"--threads", "4", NULL});
    paramd_variable *x = create(DEFINITION("x", SHAPE(1, RACED_WIDTH), .rule = "ftrl",
                                           OPTIONS({"initial_accumulator", 0}, {"lr_power", -0.4}),
                                           .locking = PARAMD_HOGWILD));
    run_threads(RACERS, push_ones);
    double *n = pull(x, ALL_ROWS, "n");
    for (size_t i = 0; i < RACED_WIDTH; i++)
        assert_close(n[i], RACERS * RACED_PUSHES, 0);
    free(n);
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_new_client_rounds_with_new_random_bits, 0, 2);
    tcase_add_test(tests, a_sum_too_large_for_the_weights_changes_no_shard);
    tcase_add_test(tests, huge_gradients_leave_the_weights_finite);
    tcase_add_loop_test(tests, slots_stop_at_the_largest_number_and_the_row_still_moves, 0, 3);
    tcase_add_test(tests, a_batch_that_cannot_be_clipped_is_refused);
    tcase_add_test(tests, an_option_that_would_be_ignored_is_refused);
    tcase_add_test(tests, ftrl_loses_no_update_even_under_hogwild);
}
