/* Tests that need up to 10 GB of memory. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/fixture.h"

START_TEST(over_two_gigabytes_make_the_round_trip)
{
    enum { ROWS = 575000, WIDTH = 1000, PERIOD = 1000003 };
    const size_t count = (size_t)ROWS * WIDTH;
    cluster_start(&cluster, 1, NULL);
    client = cluster_connect(&cluster, NULL); /* with default settings */
    paramd_variable *x =
        create(DEFINITION("x", SHAPE(ROWS, WIDTH), .rule = "sgd", OPTIONS({"lr", 1})));
    float *values = malloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(i % PERIOD);
    assert_ok(paramd_push(client, &(struct paramd_push_item){x, ALL_ROWS, values, count}, 1,
                          &last_error));
    assert_ok(paramd_pull(client, &(struct paramd_pull_item){x, ALL_ROWS, values, count}, 1,
                          &last_error));
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++)
        wrong += values[i] != -(float)(i % PERIOD);
    ck_assert_uint_eq(wrong, 0);
    free(values);
    stop();
}
END_TEST

START_TEST(rows_past_a_32_bit_offset_get_their_gradient)
{
    enum { ROWS = (1 << 25) + 8, WIDTH = 64 };
    start(1, NULL);
    paramd_variable *x =
        create(DEFINITION("x", SHAPE(ROWS, WIDTH), .rule = "sgd", OPTIONS({"lr", 1})));
    double gradient[WIDTH];
    double expected[3][WIDTH] = {{0}};
    for (int i = 0; i < WIDTH; i++) {
        gradient[i] = i + 1;
        expected[0][i] = -gradient[i];
    }
    push(x, paramd_ids32((int32_t[]){ROWS - 1}, 1), gradient);
    assert_rows(x, IDS(ROWS - 1, ROWS - 2, 7), &expected[0][0], 0);
    assert_rows(x, paramd_range(ROWS - 1, 1), &expected[0][0], 0);
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    if (!getenv("PARAMD_LARGE_TESTS")) {
        puts("skipped: these run with ./run check --large");
        exit(EXIT_SKIPPED);
    }
    tcase_add_test(tests, over_two_gigabytes_make_the_round_trip);
    tcase_add_test(tests, rows_past_a_32_bit_offset_get_their_gradient);
}
