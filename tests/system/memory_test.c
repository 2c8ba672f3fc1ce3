/* A shard with one thread, and far more coming at it than its memory-limit holds. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/fixture.h"
#include "tests/support/scratch.h"
#include "tests/support/threads.h"

enum { CLIENTS = 64, PUSHES = 3, CANCELLED = 1000, ELEMENTS = 1 << 20, LIMIT_MIB = 96 };

static float ones[ELEMENTS];

static long status_mib(const char *field)
{
    double bytes = process_memory_bytes(cluster.pid[0], field);
    ck_assert(bytes > 0);
    return (long)(bytes / (1 << 20));
}

static void assert_grew_within_limit(long idle_mib)
{
    long grown_mib = status_mib("VmHWM:") - idle_mib;
    printf("the shard grew by %ld MiB at most\n", grown_mib);
#ifndef __SANITIZE_ADDRESS__ /* it holds freed memory back */
    ck_assert_int_le(grown_mib, LIMIT_MIB);
#endif
}

static void push_and_pull(size_t index)
{
    (void)index;
    paramd_client *own =
        cluster_connect(&cluster, &(struct paramd_connect_options){.timeout = 200});
    paramd_variable *w;
    assert_ok(paramd_open(own, "w", &w, &last_error));
    for (size_t i = 0; i < PUSHES; i++)
        assert_ok(paramd_push(own, &(struct paramd_push_item){w, ALL_ROWS, ones, ELEMENTS}, 1,
                              &last_error));
    float *weights = malloc(sizeof ones);
    assert_ok(paramd_pull(own, &(struct paramd_pull_item){w, ALL_ROWS, weights, ELEMENTS}, 1,
                          &last_error));
    free(weights);
    paramd_close(own);
}

static void start_and_cancel(const paramd_variable *variable)
{
    struct paramd_push_item item = {variable, ALL_ROWS, ones, ELEMENTS};
    paramd_ticket *ticket;
    assert_ok(paramd_start(client, &(struct paramd_batch){&item, 1}, &ticket, &last_error));
    paramd_cancel(ticket);
    (void)paramd_wait(ticket, NULL);
}

START_TEST(many_large_pushes_cancelled_calls_and_a_save_stay_within_the_limit)
{
    char *dir = scratch_make(NULL);
    start(1, (const char *[]){"--threads=1", "--memory-limit=96M", "--request-memory=64M",
                              "--data-dir", dir, NULL});
    long idle_mib = status_mib("VmRSS:");
    for (size_t i = 0; i < ELEMENTS; i++)
        ones[i] = 1;
    paramd_variable *w =
        create(DEFINITION("w", SHAPE(ELEMENTS), .rule = "sgd", OPTIONS({"lr", 1})));
    paramd_variable *other = create(DEFINITION("other", SHAPE(ELEMENTS), .rule = "sgd"));
    create(DEFINITION("filler", SHAPE(5 * (int64_t)ELEMENTS)));

    run_threads(CLIENTS, push_and_pull);
    for (size_t i = 0; i < CANCELLED; i++)
        start_and_cancel(other);
    assert_ok(paramd_save(client, "x", NULL, &last_error));
    double *weights = pull(w, ALL_ROWS, NULL);
    size_t right = 0;
    for (size_t i = 0; i < ELEMENTS; i++)
        right += weights[i] == -CLIENTS * PUSHES;
    ck_assert_uint_eq(right, ELEMENTS);
    free(weights);

    assert_grew_within_limit(idle_mib);
    stop();
    scratch_remove(dir);
}
END_TEST

/* With the longest names and the most slots, their manifest goes in several pieces. */
START_TEST(a_shard_that_is_full_of_small_variables_saves_and_restores_within_the_limit)
{
    char *dir = scratch_make(NULL);
    start(1,
          (const char *[]){"--memory-limit=96M", "--request-memory=32M", "--data-dir", dir, NULL});
    long idle_mib = status_mib("VmRSS:");
    size_t count = 0;
    for (enum paramd_code code = PARAMD_OK; !code; count += !code) {
        char name[256];
        snprintf(name, sizeof name, "%0255zu", count);
        code = paramd_create(client, DEFINITION(name, SHAPE(8), .rule = "amsgrad"),
                             &(paramd_variable *){0}, &last_error);
    }
    assert_contains(last_error.message, "memory-limit");
    assert_ok(paramd_save(client, "x", NULL, &last_error));
    assert_ok(paramd_restore(client, "x", NULL, &last_error));
    struct paramd_listing *listing;
    assert_ok(paramd_list(client, &listing, &last_error));
    ck_assert_uint_eq(listing->count, count);
    paramd_free(listing);
    assert_grew_within_limit(idle_mib);
    stop();
    scratch_remove(dir);
}
END_TEST

START_TEST(a_row_is_refused_at_once_unless_it_can_arrive)
{
    start(1, (const char *[]){"--request-memory=32M", NULL});
    static float row[ELEMENTS + 1];
    paramd_variable *widest = create(DEFINITION("widest", SHAPE(1, ELEMENTS), .rule = "sgd"));
    assert_ok(paramd_push(client, &(struct paramd_push_item){widest, ALL_ROWS, row, ELEMENTS}, 1,
                          &last_error));
    paramd_variable *wider = create(DEFINITION("wider", SHAPE(1, ELEMENTS + 1), .rule = "sgd"));
    assert_fails(paramd_push(client, &(struct paramd_push_item){wider, ALL_ROWS, row, ELEMENTS + 1},
                             1, &last_error),
                 PARAMD_EXHAUSTED, "request-memory allows 4194304");
    ck_assert_int_eq(last_error.outcome, PARAMD_NOT_APPLIED);
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, many_large_pushes_cancelled_calls_and_a_save_stay_within_the_limit);
    tcase_add_test(tests,
                   a_shard_that_is_full_of_small_variables_saves_and_restores_within_the_limit);
    tcase_add_test(tests, a_row_is_refused_at_once_unless_it_can_arrive);
}
