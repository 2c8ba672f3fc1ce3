/* The constrained example, run as its users run it, against real daemons. */
#include <stdio.h>

#include "tests/support/cluster.h"
#include "tests/support/suite.h"

#define TOLERANCE 1e-3

/* The point of the unit disc with w0 <= 0.6 that is nearest to (2, 2). */
static void assert_optimal(const char *output, const char *method)
{
    const char *line = strstr(output, method);
    ck_assert_msg(line, "no %s in: %s", method, output);
    double objective, violation, w[2];
    ck_assert_int_eq(sscanf(line, "%*s objective %lf worst violation %lf at (%lf, %lf)", &objective,
                            &violation, &w[0], &w[1]),
                     4);
    assert_close(objective, 1.7, TOLERANCE);
    assert_close(violation, 0, TOLERANCE);
    assert_close(w[0], 0.6, TOLERANCE);
    assert_close(w[1], 0.8, TOLERANCE);
}

START_TEST(every_method_finds_the_optimum)
{
    struct test_cluster cluster;
    cluster_start(&cluster, 2, NULL);
    const char *argv[] = {BUILT("client/examples/constrained"), cluster.address[0], NULL};
    struct process_output output = process_run(argv);
    ck_assert_msg(output.status == 0, "exited with %d: %.2000s", output.status, output.err);
    assert_optimal(output.out, "external");
    assert_optimal(output.out, "additive_swap");
    assert_optimal(output.out, "multiplicative_swap");
    process_output_free(&output);
    cluster_stop(&cluster);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, every_method_finds_the_optimum);
}
