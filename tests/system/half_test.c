/* 16-bit weights, and 16-bit gradients and weights in transit. */
#include <math.h>
#include <stdlib.h>

#include "tests/system/shared_daemons.h"
#include "tests/system/shorthand.h"

#define SPREAD .layout = PARAMD_LAYOUT_SPREAD

enum { ROWS = 61, WIDTH = 67, SIZE = ROWS * WIDTH };

static const struct transport floats = {PARAMD_FLOAT32};

static enum paramd_dtype half_dtype(int which)
{
    return which % 2 ? PARAMD_BFLOAT16 : PARAMD_FLOAT16;
}

/* The gap between the values of a 16-bit type around `value`. */
static double spacing(enum paramd_dtype dtype, double value)
{
    int exponent;
    frexp(value, &exponent);
    return dtype == PARAMD_FLOAT16 ? fmax(ldexp(1, exponent - 11), 0x1p-24)
                                   : ldexp(1, exponent - 8);
}

/* Worked out here, so that the library's conversions are not their own judge. */
static double nearest(enum paramd_dtype dtype, double value)
{
    if (dtype == PARAMD_FLOAT32 || dtype == PARAMD_FLOAT64)
        return dtype == PARAMD_FLOAT32 ? (float)value : value;
    return nearbyint(value / spacing(dtype, value)) * spacing(dtype, value);
}

static double *round_all(enum paramd_dtype dtype, double *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = nearest(dtype, values[i]);
    return values;
}

static double *random_floats(uint64_t seed, size_t count)
{
    return round_all(PARAMD_FLOAT32, random_values(&seed, count), count);
}

static double *pull_all(const paramd_variable *variable, const char *slot)
{
    return pull_as((struct transport){arithmetic_of(variable)}, variable, ALL_ROWS, slot);
}

/* ---- Rounding */

enum nudge { DENSE_PUSH, SPARSE_PUSH, DENSE_ADD, SPARSE_ADD, NUDGE_KINDS };
enum { NUDGES = 96, NUDGES_PER_GAP = 32 };

static void nudge_up(const paramd_variable *x, enum nudge kind, double amount)
{
    static int64_t ids[ROWS];
    static double values[SIZE];
    bool pushes = kind == DENSE_PUSH || kind == SPARSE_PUSH;
    for (int64_t i = 0; i < ROWS; i++)
        ids[i] = ROWS - 1 - i;
    for (size_t i = 0; i < SIZE; i++)
        values[i] = pushes ? -amount : amount;
    struct paramd_rows rows =
        kind == DENSE_PUSH || kind == DENSE_ADD ? ALL_ROWS : paramd_ids64(ids, ROWS);
    if (pushes)
        assert_ok(try_push_as(floats, x, rows, values));
    else
        write_as(PARAMD_FLOAT32, x, PARAMD_ADD, rows, values);
}

/* How many gaps each weight has climbed after many nudges that are each far less than one. */
static double *gaps_climbed(const char *recipe, int variant)
{
    enum paramd_dtype dtype = half_dtype(variant);
    double from = variant / 2 % 2 ? -1.75 : 1.25, gap = spacing(dtype, from);
    join(3);
    paramd_variable *x =
        create_with(recipe, DEFINITION("x", dtype, SHAPE(ROWS, WIDTH), .init.value = from, SPREAD));
    for (int i = 0; i < NUDGES; i++)
        nudge_up(x, (enum nudge)(variant / 2), gap / NUDGES_PER_GAP);
    double *climbed = pull_all(x, NULL);
    for (size_t i = 0; i < SIZE; i++)
        climbed[i] = (climbed[i] - from) / gap;
    leave();
    return climbed;
}

/* The climbs are binomial only if every weight draws afresh at every nudge. */
START_TEST(tiny_updates_survive_on_average)
{
    double *climbed = gaps_climbed("sgd lr=1", _i);
    double chance = 1.0 / NUDGES_PER_GAP, expected = NUDGES * chance, mean = 0, variance = 0;
    for (size_t i = 0; i < SIZE; i++) {
        mean += climbed[i] / SIZE;
        variance += (climbed[i] - expected) * (climbed[i] - expected) / SIZE;
    }
    assert_close(mean, expected, 0.05);
    assert_close(variance, expected * (1 - chance), 0.12);
    free(climbed);
}
END_TEST

START_TEST(tiny_updates_vanish_when_rounded_to_the_nearest)
{
    static const double zeros[SIZE];
    assert_pulled(gaps_climbed("sgd lr=1 rounding=nearest", _i), zeros, SIZE, 0);
}
END_TEST

START_TEST(initial_and_assigned_values_round_to_the_nearest)
{
    enum paramd_dtype dtype = half_dtype(_i);
    join(3);
    paramd_variable *x =
        create_with("sgd", DEFINITION("x", dtype, SHAPE(ROWS, WIDTH), .init.value = 0.3, SPREAD));
    double *values = pull_all(x, NULL);
    for (size_t i = 0; i < SIZE; i++)
        assert_close(values[i], nearest(dtype, 0.3), 0);
    free(values);

    values = random_floats(1, SIZE);
    write_as(PARAMD_FLOAT32, x, PARAMD_ASSIGN, ALL_ROWS, values);
    assert_pulled(pull_all(x, NULL), round_all(dtype, values, SIZE), SIZE, 0);

    void *halves = from_doubles(values, SIZE, dtype);
    paramd_variable *given =
        create(DEFINITION("given", dtype, SHAPE(ROWS, WIDTH), SPREAD,
                          .init = {PARAMD_INIT_VALUES, .values = halves, .count = SIZE}));
    assert_pulled(pull_all(given, NULL), values, SIZE, 0);
    free(halves);
    free(values);
    leave();
}
END_TEST

/* ---- Arithmetic */

static const char *const recipes[] = {
    "sgd lr=0.1",
    "momentum",
    "adagrad",
    "rowwise_adagrad penalty=group_rows penalty_scale=0.1",
    "rmsprop centered=1",
    "adam weight_decay=0.1",
    "lazy_adam save_step=1 save_grad=1",
    "amsgrad penalty=l1 penalty_scale=0.1",
    "nesterov",
    "add_sign projection=nonnegative",
    "power_sign",
    "variational_sgd examples=100 burnin=0",
    "ftrl l1=0.1",
    "adadelta",
    "partial_rowwise_adam",
};

static void assert_same_slots(const paramd_variable *half, const paramd_variable *full)
{
    struct paramd_description *description;
    assert_ok(paramd_describe(client, paramd_variable_name(full), &description, &last_error));
    for (size_t i = 0; i < description->slot_count; i++) {
        static float values[2][SIZE];
        size_t count = ROWS * description->slot_widths[i];
        struct paramd_pull_item items[] = {
            {half, ALL_ROWS, values[0], count, PARAMD_FLOAT32, description->slots[i]},
            {full, ALL_ROWS, values[1], count, PARAMD_FLOAT32, description->slots[i]}};
        assert_ok(paramd_pull(client, items, 2, &last_error));
        for (size_t j = 0; j < count; j++)
            assert_close(values[0][j], values[1][j], 0);
    }
    paramd_free(description);
}

static void assert_rounded_up_or_down(const paramd_variable *half, const paramd_variable *full)
{
    enum paramd_dtype dtype = paramd_variable_dtype(half);
    double *rounded = pull_all(half, NULL), *exact = pull_all(full, NULL);
    for (size_t i = 0; i < SIZE; i++) {
        double gap = spacing(dtype, exact[i]);
        if (rounded[i] != floor(exact[i] / gap) * gap)
            assert_close(rounded[i], ceil(exact[i] / gap) * gap, 0);
    }
    free(rounded);
    free(exact);
}

static void step_both_from_the_same_weights(const paramd_variable *half,
                                            const paramd_variable *full, struct paramd_rows rows,
                                            uint64_t seed)
{
    double *weights = pull_all(half, NULL), *gradient = random_floats(seed, SIZE);
    write_rows(full, PARAMD_ASSIGN, ALL_ROWS, weights);
    assert_ok(try_push_as(floats, half, rows, gradient));
    push(full, rows, gradient);
    free(weights);
    free(gradient);
}

START_TEST(arithmetic_and_slots_are_those_of_float32)
{
    join(3);
    for (size_t i = 0; i < COUNT(recipes); i++) {
        paramd_variable *half =
            create_with(recipes[i], DEFINITION("half", half_dtype(_i), SHAPE(ROWS, WIDTH), SPREAD,
                                               .init = {PARAMD_INIT_NORMAL, .stddev = 1}));
        paramd_variable *full =
            create_with(recipes[i], DEFINITION("full", PARAMD_FLOAT32, SHAPE(ROWS, WIDTH), SPREAD));
        for (uint64_t step = 0; step < 3; step++) {
            step_both_from_the_same_weights(half, full, step == 1 ? IDS(7, 60, 7, 0) : ALL_ROWS,
                                            step);
            assert_rounded_up_or_down(half, full);
        }
        assert_same_slots(half, full);
        drop("half");
        drop("full");
    }
    leave();
}
END_TEST

/* ---- Repeatability */

static double *weights_after_a_history(size_t shards, enum paramd_dtype dtype, int64_t rows,
                                       const double *values)
{
    join(shards);
    paramd_variable *x =
        create_with("momentum", DEFINITION("x", dtype, SHAPE(rows, WIDTH), .seed = 3, SPREAD,
                                           .init = {PARAMD_INIT_NORMAL, .stddev = 1}));
    assert_ok(try_push_as(floats, x, ALL_ROWS, values));
    /* Calls that name one row reach one shard, and must not put it out of step with the others. */
    assert_ok(try_push_as(floats, x, IDS(5, 5), values));
    write_as(PARAMD_FLOAT32, x, PARAMD_ADD, IDS(4), values);
    write_as(PARAMD_FLOAT32, x, PARAMD_SUB, paramd_range(1, rows - 2), values);
    assert_ok(try_push_as(floats, x, IDS(rows - 1, 0, 31, 2), values));
    write_as(PARAMD_FLOAT32, x, PARAMD_ADD, ALL_ROWS, values);
    double *weights = pull_all(x, NULL);
    leave();
    return weights;
}

START_TEST(rounding_is_the_same_on_one_shard_and_on_three)
{
    int64_t rows = _i / 2 ? 32003 : ROWS; /* 4 MiB of weights travel in several chunks */
    size_t count = rows * WIDTH;
    double *values = random_floats(2, count);
    double *expected = weights_after_a_history(1, half_dtype(_i), rows, values);
    assert_pulled(weights_after_a_history(3, half_dtype(_i), rows, values), expected, count, 0);
    free(expected);
    free(values);
}
END_TEST

/* ---- In transit */

/* Four dtypes of variable, two 16-bit types, and either a 16-bit buffer or `wire`. */
enum { ROUTES = 16 };

struct route {
    paramd_variable *variable;
    enum paramd_dtype narrow;
    struct transport transport;
};

static struct route join_route(int which)
{
    join(3);
    enum paramd_dtype dtype = (enum paramd_dtype)(which / 4), narrow = half_dtype(which);
    paramd_variable *x =
        create_with("sgd lr=1 save_grad=1", DEFINITION("x", dtype, SHAPE(ROWS, WIDTH), SPREAD));
    if (paramd_dtype_size(dtype) == 2)
        assert_ok(try_set("x", "rounding=nearest"));
    enum paramd_wire wire = narrow == PARAMD_FLOAT16 ? PARAMD_WIRE_FLOAT16 : PARAMD_WIRE_BFLOAT16;
    return (struct route){x, narrow,
                          which / 2 % 2 ? (struct transport){arithmetic_of(x), wire}
                                        : (struct transport){narrow}};
}

/* After one push to zeros. Overwrites `gradient`. */
static void assert_received(const paramd_variable *x, double *gradient)
{
    assert_pulled(pull_all(x, "grad"), gradient, SIZE, 0);
    for (size_t i = 0; i < SIZE; i++)
        gradient[i] = -nearest(paramd_variable_dtype(x), gradient[i]);
    assert_pulled(pull_all(x, NULL), gradient, SIZE, 0);
}

START_TEST(a_dense_gradient_arrives_rounded_to_the_nearest)
{
    struct route route = join_route(_i);
    double *gradient = random_floats(3, SIZE);
    assert_ok(try_push_as(route.transport, route.variable, ALL_ROWS, gradient));
    assert_received(route.variable, round_all(route.narrow, gradient, SIZE));
    free(gradient);
    leave();
}
END_TEST

static const int64_t repeated_ids[] = {60, 3, 17, 3, 0, 60, 3};

START_TEST(the_sum_for_a_repeated_id_is_rounded_once)
{
    struct route route = join_route(_i);
    size_t count = COUNT(repeated_ids) * WIDTH;
    double *gradient = round_all(route.narrow, random_floats(4, count), count);
    assert_ok(try_push_as(route.transport, route.variable,
                          paramd_ids64(repeated_ids, COUNT(repeated_ids)), gradient));
    double sums[SIZE] = {0};
    for (size_t i = 0; i < count; i++)
        sums[repeated_ids[i / WIDTH] * WIDTH + i % WIDTH] += gradient[i];
    assert_received(route.variable, round_all(route.narrow, sums, SIZE));
    free(gradient);
    leave();
}
END_TEST

static void assert_pulls_are_rounded(struct route route, const char *slot)
{
    double *expected = round_all(route.narrow, pull_all(route.variable, slot), SIZE);
    assert_pulled(pull_as(route.transport, route.variable, ALL_ROWS, slot), expected, SIZE, 0);
    assert_pulled(pull_as(route.transport, route.variable, paramd_range(9, 5), slot),
                  &expected[9 * WIDTH], 5 * WIDTH, 0);
    double *named = pull_as(route.transport, route.variable,
                            paramd_ids64(repeated_ids, COUNT(repeated_ids)), slot);
    for (size_t i = 0; i < COUNT(repeated_ids) * WIDTH; i++)
        assert_close(named[i], expected[repeated_ids[i / WIDTH] * WIDTH + i % WIDTH], 0);
    free(named);
    free(expected);
}

START_TEST(weights_and_slots_arrive_rounded_to_the_nearest)
{
    struct route route = join_route(_i);
    double *gradient = random_floats(5, SIZE);
    assert_ok(try_push_as((struct transport){arithmetic_of(route.variable)}, route.variable,
                          ALL_ROWS, gradient));
    assert_pulls_are_rounded(route, NULL);
    assert_pulls_are_rounded(route, "grad");
    assert_received(route.variable, gradient);
    free(gradient);
    leave();
}
END_TEST

static void assert_push_refused(struct route route, struct paramd_rows rows, double value,
                                const char *reason)
{
    double gradient[SIZE] = {0};
    for (size_t i = WIDTH - 1; i < SIZE; i += WIDTH)
        gradient[i] = value;
    assert_fails(try_push_as(route.transport, route.variable, rows, gradient), PARAMD_INVALID,
                 reason);
    ck_assert_int_eq(last_error.outcome, PARAMD_NOT_APPLIED);
}

START_TEST(a_gradient_that_overflows_on_the_way_is_refused)
{
    struct route route = join_route(_i);
    bool is_float16 = route.narrow == PARAMD_FLOAT16;
    double too_large = is_float16 ? 65520 : 3.4e38;
    assert_push_refused(route, ALL_ROWS, too_large, "offset 66");
    assert_push_refused(route, IDS(1, 2), -too_large, "offset 66");
    assert_push_refused(route, IDS(1, 2), NAN, "NaN");
    if (is_float16)
        assert_push_refused(route, IDS(1, 4, 4), 65504, "repeated id");
    else if (arithmetic_of(route.variable) == PARAMD_FLOAT32)
        assert_push_refused(route, IDS(1), 2e19, "square overflows");
    double zeros[SIZE] = {0};
    assert_received(route.variable, zeros);
    ck_assert_uint_eq(step_of("x"), 0);
    leave();
}
END_TEST

START_TEST(a_float64_variable_takes_any_finite_bfloat16_gradient)
{
    struct route route = join_route(4 * PARAMD_FLOAT64 + 2 * (_i % 2) + 1);
    ck_assert_int_eq(route.narrow, PARAMD_BFLOAT16);
    struct paramd_rows rows[] = {ALL_ROWS, IDS(0), IDS(0, 0)};
    double gradient[SIZE] = {0x1p126, -0x1p64};
    gradient[WIDTH] = _i / 2 == 2 ? 0x1p126 : 0;
    assert_ok(try_push_as(route.transport, route.variable, rows[_i / 2], gradient));
    gradient[0] += gradient[WIDTH];
    gradient[WIDTH] = 0;
    assert_received(route.variable, gradient);
    assert_push_refused(route, IDS(4, 4), 0x1p127, "repeated id 4");
    leave();
}
END_TEST

/* An offset would point into the client's own buffer of sums, which the caller never sees. */
START_TEST(a_sum_that_overflows_is_reported_by_its_id)
{
    assert_push_refused(join_route(0), IDS(9, 9, 4, 4, 4), 30000, "repeated id 4");
    leave();
}
END_TEST

START_TEST(a_value_that_a_float16_variable_cannot_hold_is_refused)
{
    join(3);
    paramd_variable *x = create(DEFINITION("x", PARAMD_FLOAT16, SHAPE(1)));
    struct paramd_write_item item = {x, ALL_ROWS,       (float[]){1e5F},
                                     1, PARAMD_FLOAT32, PARAMD_ASSIGN};
    if (_i == 0)
        assert_fails(paramd_write(client, &item, 1, &last_error), PARAMD_INVALID, "float16");
    else
        assert_fails(
            try_create("sgd", DEFINITION("y", PARAMD_FLOAT16, SHAPE(1), .init.value = 1e5), NULL),
            PARAMD_INVALID, "float16");
    assert_pulled(pull_all(x, NULL), VALUES(0), 1, 0);
    leave();
}
END_TEST

void add_tests(TCase *tests)
{
    share_daemons(tests);
    tcase_add_loop_test(tests, tiny_updates_survive_on_average, 0, 2 * NUDGE_KINDS);
    tcase_add_loop_test(tests, tiny_updates_vanish_when_rounded_to_the_nearest, 0, 2 * NUDGE_KINDS);
    tcase_add_loop_test(tests, initial_and_assigned_values_round_to_the_nearest, 0, 2);
    tcase_add_loop_test(tests, arithmetic_and_slots_are_those_of_float32, 0, 2);
    tcase_add_loop_test(tests, rounding_is_the_same_on_one_shard_and_on_three, 0, 4);
    tcase_add_loop_test(tests, a_dense_gradient_arrives_rounded_to_the_nearest, 0, ROUTES);
    tcase_add_loop_test(tests, the_sum_for_a_repeated_id_is_rounded_once, 0, ROUTES);
    tcase_add_loop_test(tests, weights_and_slots_arrive_rounded_to_the_nearest, 0, ROUTES);
    tcase_add_loop_test(tests, a_gradient_that_overflows_on_the_way_is_refused, 0, ROUTES);
    tcase_add_loop_test(tests, a_float64_variable_takes_any_finite_bfloat16_gradient, 0, 6);
    tcase_add_test(tests, a_sum_that_overflows_is_reported_by_its_id);
    tcase_add_loop_test(tests, a_value_that_a_float16_variable_cannot_hold_is_refused, 0, 2);
}
