/* Many clients at once, and many threads on one client. */
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "tests/support/fixture.h"
#include "tests/support/threads.h"

enum { CLIENTS = 8, PUSHES = 1000, WIDE = 4096, RACED = 4 * 64 };

static const char *const four_threads[] = {"--threads", "4", NULL};

static void push_as_own_client(size_t index, const float *even, const float *odd, size_t count)
{
    paramd_client *own = cluster_connect(&cluster, NULL);
    paramd_variable *x;
    assert_ok(paramd_open(own, "x", &x, &last_error));
    for (size_t i = index; i < index + PUSHES; i++) {
        struct paramd_push_item item = {x, ALL_ROWS, i % 2 ? odd : even, count};
        assert_ok(paramd_push(own, &item, 1, &last_error));
    }
    paramd_close(own);
}

static void push_large_and_tiny(size_t index)
{
    float large[RACED];
    float tiny[RACED];
    for (size_t i = 0; i < RACED; i++) {
        large[i] = 1000;
        tiny[i] = 1e-6F;
    }
    push_as_own_client(index, large, tiny, RACED);
}

START_TEST(racing_pushes_stay_finite_and_bounded)
{
    /* `most` is the largest locked step, in units of lr. */
    static const struct {
        const char *rule;
        struct paramd_option option;
        double most;
    } cases[] = {
        {"adam", {"beta2", 0.999}, 7.28},
        {"adam", {"beta2", 0.9}, 1.2},
        {"rmsprop", {"rho", 0.9}, 3.17},
    };
    start(1, four_threads);
    paramd_variable *x = create(DEFINITION("x", SHAPE(4, RACED / 4), .rule = cases[_i / 3].rule,
                                           OPTIONS({"lr", 0.001}, cases[_i / 3].option),
                                           .locking = (enum paramd_locking)(_i % 3)));
    run_threads(CLIENTS, push_large_and_tiny);
    ck_assert_uint_eq(step_of("x"), CLIENTS * PUSHES);
    double *weights = pull(x, ALL_ROWS, NULL);
    for (size_t i = 0; i < RACED; i++)
        ck_assert_msg(weights[i] < 0 &&
                          -weights[i] <= CLIENTS * PUSHES * 0.001 * cases[_i / 3].most,
                      "a weight went to %g", weights[i]);
    free(weights);
    stop();
}
END_TEST

static paramd_variable *shared;
static atomic_int pushers_left;
static bool pulls_must_be_uniform;

static void push_ones_or_watch(size_t index)
{
    if (index < CLIENTS) {
        float ones[WIDE];
        for (size_t i = 0; i < WIDE; i++)
            ones[i] = 1;
        push_as_own_client(index, ones, ones, WIDE);
        pushers_left--;
        return;
    }
    while (pushers_left && pulls_must_be_uniform) {
        double *row = pull(shared, ALL_ROWS, NULL);
        for (size_t i = 1; i < WIDE; i++)
            assert_close(row[i], row[0], 0);
        free(row);
    }
}

START_TEST(no_update_is_lost_and_no_locked_row_is_torn)
{
    start(1, four_threads);
    shared = create(DEFINITION("x", SHAPE(1, WIDE), .rule = "sgd", OPTIONS({"lr", 1}),
                               .locking = _i ? PARAMD_LOCK_FREE : PARAMD_MUTEX));
    pushers_left = CLIENTS;
    pulls_must_be_uniform = !_i;
    run_threads(CLIENTS + 1, push_ones_or_watch);
    double *row = pull(shared, ALL_ROWS, NULL);
    for (size_t i = 0; i < WIDE; i++)
        assert_close(row[i], -CLIENTS * PUSHES, 0);
    free(row);
    stop();
}
END_TEST

/* Pushes through the shared client, half of them by ticket, and reads back through its own. */
static void push_then_look(size_t index)
{
    paramd_client *reader = cluster_connect(&cluster, NULL);
    paramd_variable *seen;
    assert_ok(paramd_open(reader, "x", &seen, &last_error));
    int64_t row = (int64_t)index;
    struct paramd_push_item item = {shared, paramd_ids64(&row, 1), &(float){-1}, 1};
    for (int count = 1; count <= 100; count++) {
        if (count % 2) {
            assert_ok(paramd_push(client, &item, 1, &last_error));
        } else {
            paramd_ticket *ticket;
            assert_ok(paramd_start(client, &(struct paramd_batch){&item, 1}, &ticket, &last_error));
            assert_ok(paramd_wait(ticket, &last_error));
        }
        float value;
        struct paramd_pull_item look = {seen, item.rows, &value, 1};
        assert_ok(paramd_pull(reader, &look, 1, &last_error));
        assert_close(value, count, 0);
    }
    paramd_close(reader);
}

START_TEST(promise_2_an_acknowledged_push_is_seen_by_any_later_pull)
{
    start(3, NULL);
    shared = create(DEFINITION("x", SHAPE(CLIENTS), .rule = "sgd", OPTIONS({"lr", 1}),
                               .layout = PARAMD_LAYOUT_SPREAD));
    run_threads(CLIENTS, push_then_look);
    stop();
}
END_TEST

enum { CREATED = 600000 };
static float winners[CLIENTS];

/* Half of the threads share one client. */
static void create_with_own_values(size_t index)
{
    paramd_client *own = index % 2 ? cluster_connect(&cluster, NULL) : client;
    float *values = malloc(CREATED * sizeof *values);
    for (size_t i = 0; i < CREATED; i++)
        values[i] = (float)index + 1;
    paramd_variable *x;
    assert_ok(paramd_create(
        own, DEFINITION("x", SHAPE(CREATED), {PARAMD_INIT_VALUES, .values = values, CREATED}), &x,
        &last_error));
    assert_ok(
        paramd_pull(own, &(struct paramd_pull_item){x, ALL_ROWS, values, CREATED}, 1, &last_error));
    for (size_t i = 0; i < CREATED; i++)
        assert_close(values[i], values[0], 0);
    winners[index] = values[0];
    free(values);
    if (own != client)
        paramd_close(own);
}

START_TEST(racing_creators_all_see_the_first_ones_values)
{
    start(3, NULL);
    run_threads(CLIENTS, create_with_own_values);
    for (size_t i = 0; i < CLIENTS; i++)
        ck_assert(winners[i] >= 1 && winners[i] == winners[0]);
    stop();
}
END_TEST

static void set_own_lr(size_t index)
{
    paramd_client *own = cluster_connect(&cluster, NULL);
    struct paramd_option lr = {"lr", (double)index + 1};
    for (int i = 0; i < 20; i++)
        assert_ok(paramd_set(own, "x", &lr, 1, &last_error));
    paramd_close(own);
}

START_TEST(racing_option_changes_end_the_same_on_every_shard)
{
    start(3, NULL);
    paramd_variable *x =
        create(DEFINITION("x", SHAPE(6), .rule = "sgd", .layout = PARAMD_LAYOUT_SPREAD));
    run_threads(CLIENTS, set_own_lr);
    push(x, ALL_ROWS, VALUES(1, 1, 1, 1, 1, 1));
    double *weights = pull(x, ALL_ROWS, NULL);
    for (size_t i = 0; i < 6; i++)
        ck_assert(weights[i] <= -1 && weights[i] == weights[0]);
    free(weights);
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, racing_pushes_stay_finite_and_bounded, 0, 9);
    tcase_add_loop_test(tests, no_update_is_lost_and_no_locked_row_is_torn, 0, 2);
    tcase_add_test(tests, promise_2_an_acknowledged_push_is_seen_by_any_later_pull);
    tcase_add_test(tests, racing_creators_all_see_the_first_ones_values);
    tcase_add_test(tests, racing_option_changes_end_the_same_on_every_shard);
}
