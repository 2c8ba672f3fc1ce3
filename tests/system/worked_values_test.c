/* Small cases whose results can be checked on paper. */
#include <math.h>
#include <stdlib.h>

#include "tests/system/shared_daemons.h"
#include "tests/system/shorthand.h"

/* Each test runs four times: on 1 and 3 shards, in float32 and float64. */
enum { VARIANTS = 4 };

static enum paramd_dtype dtype;
static double tolerance;

static void join_variant(int variant)
{
    join(variant / 2 ? 3 : 1);
    dtype = variant % 2 ? PARAMD_FLOAT64 : PARAMD_FLOAT32;
    tolerance = variant % 2 ? 1e-11 : 1e-6;
}

#define SPREAD .layout = PARAMD_LAYOUT_SPREAD

static void assert_path(const char *recipe, const double gradients[3], const double path[3])
{
    paramd_variable *x =
        create_with(recipe, DEFINITION("x", dtype, SHAPE(3), .init.value = 1, SPREAD));
    for (size_t i = 0; i < 3; i++) {
        push(x, IDS(2), &gradients[i]);
        assert_rows(x, ALL_ROWS, VALUES(1, 1, path[i]), tolerance);
    }
}

START_TEST(nesterov_gives_the_worked_values)
{
    join_variant(_i);
    assert_path("nesterov lr=0.1", VALUES(0.1, -0.2, 0.3),
                VALUES(0.985263157895, 0.999442610216, 0.983112249442));
    leave();
}
END_TEST

START_TEST(variational_sgd_gives_the_worked_values)
{
    join_variant(_i);
    assert_path("variational_sgd examples=1e4 burnin=0", VALUES(0.1, -0.2, 0.3),
                VALUES(0.9, 0.909356725146, 0.899767369331));
    leave();
}
END_TEST

/* m is 2, then exactly 0, then -1, so the factor 1 + sgn g sgn m is 2, 1 and 2. */
START_TEST(an_average_of_exactly_zero_has_no_sign)
{
    join_variant(_i);
    assert_path("add_sign lr=1 beta=0.5", VALUES(4, -2, -2), VALUES(-7, -5, -1));
    leave();
}
END_TEST

START_TEST(the_average_gives_the_worked_values_and_reads_as_x_before_any_update)
{
    join_variant(_i);
    paramd_variable *x =
        create_with("sgd lr=1 average=0.9", DEFINITION("x", dtype, SHAPE(3), SPREAD));
    static const double expected[] = {1, 1.526315789474, 2.070110701107};
    for (int i = 0; i < 3; i++) {
        push(x, IDS(1), VALUES(-1));
        write_rows(x, PARAMD_ADD, IDS(2), VALUES(5));
        assert_pulled(pull(x, ALL_ROWS, "average"), VALUES(0, expected[i], 5 * (i + 1)), 3,
                      tolerance);
    }
    leave();
}
END_TEST

/* ---- Projections and distributions */

/* Only a push projects, so this assigns the values and takes a step of zero. */
static paramd_variable *projected(const char *recipe, const struct paramd_definition *definition,
                                  const double *values)
{
    static const double zeros[9];
    paramd_variable *x = create_with(recipe, definition);
    write_rows(x, PARAMD_ASSIGN, ALL_ROWS, values);
    push(x, ALL_ROWS, zeros);
    return x;
}

static void assert_distribution(const paramd_variable *x, const double *expected, double within)
{
    size_t count = paramd_variable_rows(x);
    double *distribution = calloc(count, sizeof *distribution);
    assert_ok(paramd_distribution(client, x, distribution, count, &last_error));
    assert_pulled(distribution, expected, count, within);
}

static const double *logs_of(double *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = log(values[i]);
    return values;
}

#define LOGS(...) logs_of((double[]){__VA_ARGS__}, COUNT(((double[]){__VA_ARGS__})))

START_TEST(capped_simplex_gives_the_nearest_point)
{
    join_variant(_i);
    const char *recipe = "sgd projection=capped_simplex radius=1";
    paramd_variable *over =
        projected(recipe, DEFINITION("over", dtype, SHAPE(5)), VALUES(.4, .7, -.2, .5, .1));
    assert_rows(over, ALL_ROWS, VALUES(.2, .5, 0, .3, 0), tolerance);
    paramd_variable *under =
        projected(recipe, DEFINITION("under", dtype, SHAPE(3)), VALUES(-.1, .6, .3));
    assert_rows(under, ALL_ROWS, VALUES(0, .6, .3), tolerance);
    leave();
}
END_TEST

START_TEST(multipliers_slide_along_the_capped_simplex_to_a_corner)
{
    join_variant(_i);
    paramd_variable *x = create_with("sgd lr=1 projection=capped_simplex radius=1",
                                     DEFINITION("x", dtype, SHAPE(3)));
    static const double path[][3] = {{.6, 0, .4}, {.7, 0, .3}, {.8, 0, .2},
                                     {.9, 0, .1}, {1, 0, 0},   {1, 0, 0}};
    for (size_t i = 0; i < COUNT(path); i++) {
        push(x, ALL_ROWS, VALUES(-.6, .1, -.4));
        assert_rows(x, ALL_ROWS, path[i], tolerance);
    }
    leave();
}
END_TEST

START_TEST(simplex_columns_gives_the_worked_matrix_and_its_distribution)
{
    join_variant(_i);
    paramd_variable *x =
        projected("sgd projection=simplex_columns", DEFINITION("x", dtype, SHAPE(3, 3)),
                  VALUES(-.1, -.1, .4, -.8, .4, 1.2, -.3, .1, .2));
    assert_rows(x, ALL_ROWS, VALUES(.6, .1, .1, 0, .6, .9, .4, .3, 0), tolerance);
    assert_distribution(x, VALUES(13. / 65, 36. / 65, 16. / 65), tolerance);
    leave();
}
END_TEST

START_TEST(log_simplex_columns_gives_the_worked_matrix_and_its_distribution)
{
    join_variant(_i);
    paramd_variable *x =
        projected("sgd projection=log_simplex_columns", DEFINITION("x", dtype, SHAPE(3, 3)),
                  LOGS(.2, .8, .6, .1, .2, 1.5, .2, 1, .9));
    assert_rows(x, ALL_ROWS, LOGS(.4, .4, .2, .2, .1, .5, .4, .5, .3), tolerance);
    assert_distribution(x, VALUES(19. / 59, 17. / 59, 23. / 59), tolerance);
    leave();
}
END_TEST

START_TEST(min_radius_is_a_floor_under_the_logs)
{
    join_variant(_i);
    const double *far_apart = VALUES(1000, 0, 0, 0); /* exp(1000) overflows */
    paramd_variable *floored = projected("sgd projection=log_simplex_columns",
                                         DEFINITION("floored", dtype, SHAPE(2, 2)), far_apart);
    assert_rows(floored, ALL_ROWS, LOGS(1, .5, 1e-3 / 2, .5), tolerance);
    paramd_variable *unfloored = projected("sgd projection=log_simplex_columns min_radius=0",
                                           DEFINITION("unfloored", dtype, SHAPE(2, 2)), far_apart);
    assert_rows(unfloored, ALL_ROWS, VALUES(0, -M_LN2, -1000, -M_LN2), tolerance);
    leave();
}
END_TEST

START_TEST(the_distributions_of_slow_and_periodic_matrices_converge)
{
    join_variant(_i);
    const char *recipe = "sgd projection=simplex_columns";
    paramd_variable *slow =
        projected(recipe, DEFINITION("slow", dtype, SHAPE(2, 2)), VALUES(.999, .003, .001, .997));
    assert_distribution(slow, VALUES(.75, .25), 100 * tolerance); /* it magnifies rounding */
    paramd_variable *periodic = projected(recipe, DEFINITION("periodic", dtype, SHAPE(3, 3)),
                                          VALUES(0, 1, 1, 1, 0, 0, 0, 0, 0));
    assert_distribution(periodic, VALUES(.5, .5, 0), tolerance);
    leave();
}
END_TEST

/* ---- Penalties */

START_TEST(penalties_have_the_worked_values)
{
    const struct {
        const char *recipe;
        double value;
    } cases[] = {
        {"sgd", 0},
        {"sgd penalty=l1 penalty_scale=0.5", 0.5 * 26},
        {"sgd penalty=l2 penalty_scale=0.5", 0.25 * 130},
        {"sgd penalty=group_rows penalty_scale=0.5", 0.5 * (5 + 0 + 5 + sqrt(80))},
        {"sgd penalty=max_rows penalty_scale=0.5", 0.5 * (4 + 0 + 4 + 8)},
        {"sgd penalty=group_columns penalty_scale=0.5", 0.5 * (sqrt(41) + sqrt(89))},
        {"sgd penalty=max_columns penalty_scale=0.5", 0.5 * (4 + 8)},
    };
    join_variant(_i);
    for (size_t i = 0; i < COUNT(cases); i++) {
        bool whole = strstr(cases[i].recipe, "columns");
        paramd_variable *x =
            create_with(cases[i].recipe,
                        DEFINITION("x", dtype, SHAPE(4, 2),
                                   .layout = whole ? PARAMD_LAYOUT_WHOLE : PARAMD_LAYOUT_SPREAD));
        write_rows(x, PARAMD_ASSIGN, ALL_ROWS, VALUES(3, -4, 0, 0, -4, 3, 4, 8));
        double value = NAN;
        assert_ok(paramd_penalty(client, x, &value, &last_error));
        assert_close(value, cases[i].value, tolerance);
        drop("x");
    }
    leave();
}
END_TEST

START_TEST(exact_ties_share_the_gradient_of_a_max_penalty)
{
    join_variant(_i);
    const double *tied = VALUES(5, -5, 5, 5, 2, 0, 0, 0, 0);
    paramd_variable *rows = projected("sgd lr=1 penalty=max_rows penalty_scale=3",
                                      DEFINITION("rows", dtype, SHAPE(3, 3), SPREAD), tied);
    assert_rows(rows, ALL_ROWS, VALUES(4, -4, 4, 2, 2, 0, 0, 0, 0), tolerance);
    paramd_variable *columns = projected("sgd lr=1 penalty=max_columns penalty_scale=3",
                                         DEFINITION("columns", dtype, SHAPE(3, 3)), tied);
    assert_rows(columns, ALL_ROWS, VALUES(3.5, -2, 2, 3.5, 2, 0, 0, 0, 0), tolerance);
    leave();
}
END_TEST

/* ---- float16 */

static const struct transport halves = {PARAMD_FLOAT16};

START_TEST(lazy_adam_in_float16_gives_the_worked_values)
{
    join(_i / 2 ? 3 : 1);
    paramd_variable *x = create_with(
        "lazy_adam", DEFINITION("x", PARAMD_FLOAT16, SHAPE(3), .init.value = 1, SPREAD));
    static const double expected[] = {0.999000003162, 0.998000005399, 0.997000007226};
    for (size_t i = 0; i < COUNT(expected); i++) {
        assert_ok(
            try_push_as(halves, x, _i % 2 ? paramd_ids32((int32_t[]){1}, 1) : IDS(1), VALUES(0.1)));
        assert_pulled(pull_as(halves, x, ALL_ROWS, NULL), VALUES(1, expected[i], 1), 3, 1e-3);
    }
    leave();
}
END_TEST

/* In float16 arithmetic both eps and v would be 0, and the weights NaN and infinite. */
START_TEST(adam_in_float16_keeps_its_epsilon)
{
    join(_i ? 3 : 1);
    paramd_variable *x = create_with(
        "adam lr=0.01", DEFINITION("x", PARAMD_FLOAT16, SHAPE(2), .init.value = 1, SPREAD));
    assert_ok(try_push_as(halves, x, ALL_ROWS, VALUES(0, 0.001)));
    assert_pulled(pull_as(halves, x, ALL_ROWS, NULL), VALUES(1, 0.99), 2, 5e-4);
    leave();
}
END_TEST

void add_tests(TCase *tests)
{
    share_daemons(tests);
    tcase_add_loop_test(tests, nesterov_gives_the_worked_values, 0, VARIANTS);
    tcase_add_loop_test(tests, variational_sgd_gives_the_worked_values, 0, VARIANTS);
    tcase_add_loop_test(tests, an_average_of_exactly_zero_has_no_sign, 0, VARIANTS);
    tcase_add_loop_test(tests, the_average_gives_the_worked_values_and_reads_as_x_before_any_update,
                        0, VARIANTS);
    tcase_add_loop_test(tests, capped_simplex_gives_the_nearest_point, 0, VARIANTS);
    tcase_add_loop_test(tests, multipliers_slide_along_the_capped_simplex_to_a_corner, 0, VARIANTS);
    tcase_add_loop_test(tests, simplex_columns_gives_the_worked_matrix_and_its_distribution, 0,
                        VARIANTS);
    tcase_add_loop_test(tests, log_simplex_columns_gives_the_worked_matrix_and_its_distribution, 0,
                        VARIANTS);
    tcase_add_loop_test(tests, min_radius_is_a_floor_under_the_logs, 0, VARIANTS);
    tcase_add_loop_test(tests, the_distributions_of_slow_and_periodic_matrices_converge, 0,
                        VARIANTS);
    tcase_add_loop_test(tests, penalties_have_the_worked_values, 0, VARIANTS);
    tcase_add_loop_test(tests, exact_ties_share_the_gradient_of_a_max_penalty, 0, VARIANTS);
    tcase_add_loop_test(tests, lazy_adam_in_float16_gives_the_worked_values, 0, 4);
    tcase_add_loop_test(tests, adam_in_float16_keeps_its_epsilon, 0, 2);
}
