/* A shard without a socket: orders of events that are hard to bring about over one, and races. */
#include <stdlib.h>
#include <unistd.h>

#include "server/shard/clients.h"
#include "server/shard/data.h"
#include "server/shard/variables.h"
#include "server/store/keyed/keyed.h"
#include "tests/support/suite.h"
#include "tests/support/threads.h"

static struct device *device;
static struct shard *shard;
static double now;
static _Thread_local struct error error;

#define assert_refused(call, expected) \
    ck_assert_msg(!(call) && error.code == (expected), "%s: %s", #call, error.message)

static double test_clock(void)
{
    return now;
}

static void open_shard(void)
{
    device = cpu_device_open(instruction_set_best(), 3, &error);
    struct store_config config = {
        .device = device, .memory_limit_bytes = 1 << 30, .clock = test_clock};
    cluster_map_init(&config.map, 1);
    shard = shard_new(&config, 2);
}

static void close_shard(void)
{
    shard_free(shard);
    device->close(device);
}

/* A variable named x, with lr 1. */
static struct create_request define(const char *rule, int64_t rows, int64_t width,
                                    enum locking locking)
{
    struct create_request request = {.definition.locking = locking};
    struct definition *definition = &request.definition;
    ck_assert(definition_set_name(definition, "x", &error) &&
              definition_set_shape(definition, (int64_t[]){rows, width}, 2, &error) &&
              optimizer_init(&definition->optimizer, rule, false, &(struct named_option){"lr", 1},
                             1, &error) &&
              definition_finish(definition, &error));
    return request;
}

static struct create_result create(struct create_request request)
{
    struct create_result result;
    ck_assert_msg(shard_create(shard, &request, &result, &error), "%s", error.message);
    return result;
}

static bool push(struct origin origin, struct item item, const float *gradient, size_t count)
{
    struct arena arena = {0};
    item.rows.variable = "x";
    struct data_request request = {origin, &item, 1, gradient, count * sizeof *gradient, &arena};
    bool ok = shard_push(shard, &request, &error);
    arena_free(&arena);
    return ok;
}

static bool push_one(struct origin origin)
{
    return push(origin, (struct item){0}, &(float){1}, 1);
}

/* NULL if it fails. */
static float *pull(void)
{
    struct arena arena = {0};
    struct data_request request = {.items = &(struct item){{"x"}}, 1, .arena = &arena};
    shard_pull(shard, &request, &error);
    arena_free(&arena);
    return request.output;
}

static void assert_weight(size_t index, double expected, double tolerance)
{
    float *weights = pull();
    assert_close(weights[index], expected, tolerance);
    free(weights);
}

static void visit(uint64_t client, uint64_t next_sequence)
{
    shard_goodbye(shard, shard_hello(shard, client, next_sequence, &error));
}

START_TEST(a_resend_from_outside_the_window_has_an_unknown_outcome)
{
    create(define("sgd", 1, 1, LOCKING_MUTEX));
    visit(7, 1);
    for (uint64_t sequence = 1; sequence <= LIMIT_RESEND_WINDOW + 1; sequence++)
        ck_assert(push_one((struct origin){7, sequence}));
    ck_assert(push_one((struct origin){7, 2, .resend = true}));
    ck_assert(push_one((struct origin){7, 2})); /* the original, overtaken by its resend */
    assert_refused(push_one((struct origin){7, 1, .resend = true}), ERROR_OUTCOME_UNKNOWN);
    assert_weight(0, -(LIMIT_RESEND_WINDOW + 1), 0);
}
END_TEST

START_TEST(a_resend_from_a_forgotten_client_has_an_unknown_outcome)
{
    create(define("sgd", 1, 1, LOCKING_MUTEX));
    visit(7, 1);
    ck_assert(push_one((struct origin){7, 1}));
    visit(8, 1);
    visit(9, 1);
    assert_refused(push_one((struct origin){7, 1, .resend = true}), ERROR_OUTCOME_UNKNOWN);
    assert_refused(push_one((struct origin){7, 1}), ERROR_MISMATCH);
    visit(7, 2);
    assert_refused(push_one((struct origin){7, 1, .resend = true}), ERROR_OUTCOME_UNKNOWN);
    ck_assert(push_one((struct origin){7, 2}));
    assert_weight(0, -2, 0);
}
END_TEST

START_TEST(a_connected_client_is_never_forgotten)
{
    struct session *first = shard_hello(shard, 7, 1, &error);
    struct session *second = shard_hello(shard, 8, 1, &error);
    assert_refused(shard_hello(shard, 9, 1, &error), ERROR_EXHAUSTED);
    shard_goodbye(shard, first);
    shard_goodbye(shard, second);
}
END_TEST

START_TEST(a_late_copy_of_a_refused_push_is_not_applied)
{
    visit(7, 1);
    assert_refused(push_one((struct origin){7, 1, .resend = true}), ERROR_NOT_FOUND);
    create(define("sgd", 1, 1, LOCKING_MUTEX));
    assert_refused(push_one((struct origin){7, 1}), ERROR_NOT_FOUND);
    assert_contains(error.message, "no variable 'x'");
    assert_refused(push_one((struct origin){7, 1, .chunk = 1}), ERROR_ABORTED);
    assert_weight(0, 0, 0);
}
END_TEST

START_TEST(the_first_chunk_fixes_the_step_and_options_for_all)
{
    create(define("lazy_adam", 2, 1, LOCKING_MUTEX));
    visit(7, 1);
    struct item first = {{.has_range = true, .begin = 0, .end = 1}};
    struct item second = {{.has_range = true, .begin = 1, .end = 2}, .continues = true};
    assert_refused(push((struct origin){0}, second, &(float){1}, 1), ERROR_ABORTED);
    ck_assert(push((struct origin){7, 1, 0}, first, &(float){1}, 1));

    struct option_change change = {&(struct named_option){"lr", 50}, 1};
    struct progress progress;
    ck_assert(shard_set(shard, &(struct origin){0}, "x", &change, &progress, &error));
    ck_assert(push((struct origin){0}, (struct item){{.has_ids = true}}, NULL, 0));
    ck_assert(push((struct origin){7, 1, 1}, second, &(float){1}, 1));

    assert_weight(0, -1, 1e-5);
    assert_weight(1, -1, 1e-5);
    struct variable_view view;
    ck_assert(catalog_describe(&shard->store, "x", &view, &error));
    ck_assert_uint_eq(view.progress.step, 2);
}
END_TEST

static struct create_request held_by(uint64_t client, struct claim claim)
{
    struct create_request request = define("sgd", 1, 1, LOCKING_MUTEX);
    request.origin = (struct origin){client, 1};
    request.hold_seconds = 10;
    request.claim = claim;
    return request;
}

static bool commit(uint64_t client)
{
    return shard_finish_create(shard, "x", client, &(struct given_progress){0}, &error);
}

START_TEST(a_hold_can_be_taken_over_once_it_expires_or_its_client_leaves)
{
    struct session *session = shard_hello(shard, 7, 1, &error);
    struct create_result first = create(held_by(7, (struct claim){0}));
    ck_assert_int_eq(first.outcome, CREATE_CREATED);
    ck_assert_int_eq(create(held_by(7, (struct claim){0})).outcome, CREATE_CREATED);
    ck_assert_int_eq(create(held_by(8, (struct claim){0})).outcome, CREATE_BUSY);
    assert_refused(pull(), ERROR_NOT_FOUND);

    now += _i ? 10 : 0;
    if (!_i)
        shard_expire_holds(shard, 7);
    shard_goodbye(shard, session);
    struct create_result second = create(held_by(8, (struct claim){0}));
    ck_assert_int_eq(second.outcome, CREATE_CREATED);
    ck_assert(second.claim.creation == first.claim.creation && second.claim.attempt == 2);
    assert_refused(commit(7), ERROR_ABORTED);
    ck_assert(commit(8) && commit(8));
    ck_assert_int_eq(create(held_by(7, (struct claim){0})).outcome, CREATE_EXISTS);
}
END_TEST

START_TEST(a_later_attempt_replaces_what_an_earlier_one_committed_unless_it_has_trained)
{
    create(held_by(7, (struct claim){99, 1}));
    ck_assert(commit(7));
    ck_assert_int_eq(create(held_by(9, (struct claim){55, 2})).outcome, CREATE_EXISTS);
    ck_assert_int_eq(create(held_by(8, (struct claim){99, 2})).outcome, CREATE_CREATED);
    struct create_request stale = held_by(7, (struct claim){99, 1});
    assert_refused(shard_create(shard, &stale, &(struct create_result){0}, &error), ERROR_ABORTED);
    ck_assert(commit(8) && push_one((struct origin){0}));
    ck_assert_int_eq(create(held_by(9, (struct claim){99, 3})).outcome, CREATE_EXISTS);
    assert_weight(0, -1, 0);
}
END_TEST

START_TEST(a_creator_that_asks_again_is_not_blocked_by_its_own_hold)
{
    struct create_request request = held_by(7, (struct claim){99, 1});
    create(request);
    request.origin.sequence++;
    ck_assert_int_eq(create(request).outcome, CREATE_CREATED);
    request.claim = (struct claim){0}; /* another of that client's threads */
    ck_assert_int_eq(create(request).outcome, CREATE_BUSY);
}
END_TEST

START_TEST(giving_up_after_a_takeover_keeps_the_claim)
{
    struct claim first = create(held_by(7, (struct claim){0})).claim;
    shard_abandon_create(shard, "x", 7, true);
    ck_assert_int_eq(create(held_by(8, (struct claim){0})).outcome, CREATE_CREATED);
    shard_abandon_create(shard, "x", 8, false);
    struct claim third = create(held_by(9, (struct claim){0})).claim;
    ck_assert(third.creation == first.creation && third.attempt == 3);
}
END_TEST

enum { ROWS = 2100, WIDTH = 64, THREADS = 4, ROUNDS = 20 };
static float ones[ROWS * WIDTH];
static enum locking locking;

static void fill_ones(void)
{
    for (size_t i = 0; i < COUNT(ones); i++)
        ones[i] = 1;
}

/* Large enough to be split over the helpers: dense, sparse and a pull in turn. */
static void push_and_pull(size_t index)
{
    static _Thread_local int64_t ids[ROWS];
    for (int64_t i = 0; i < ROWS; i++)
        ids[i] = (i * 11 + (int64_t)index) % ROWS;
    for (int round = 0; round < ROUNDS; round++) {
        struct item item = {{.has_ids = round % 2, .ids = ids, .id_count = round % 2 ? ROWS : 0}};
        ck_assert(push((struct origin){0}, item, ones, COUNT(ones)));
        float *weights = pull();
        for (size_t i = 0; locking == LOCKING_MUTEX && i < ROWS; i++)
            assert_close(weights[i * WIDTH], weights[i * WIDTH + WIDTH - 1], 0);
        free(weights);
    }
}

START_TEST(racing_pushes_all_count_unless_hogwild)
{
    locking = (enum locking)_i;
    create(define("sgd", ROWS, WIDTH, locking));
    fill_ones();
    run_threads(THREADS, push_and_pull);
    float *weights = pull();
    size_t wrong = 0;
    for (size_t i = 0; i < COUNT(ones); i++)
        wrong += locking == LOCKING_HOGWILD ? !(weights[i] < 0 && weights[i] >= -THREADS * ROUNDS)
                                            : weights[i] != -THREADS * ROUNDS;
    ck_assert_uint_eq(wrong, 0);
    free(weights);
}
END_TEST

enum { SMALL_VARIABLES = 40, SMALL_ROWS = 32, SMALL_ELEMENTS = SMALL_ROWS * WIDTH };
static struct item small_items[SMALL_VARIABLES];

/* Helpers share its items, each of which takes one lock for all stripes if it finds itself alone.
 */
static void push_to_small_variables(size_t index)
{
    (void)index;
    for (int round = 0; round < ROUNDS; round++) {
        struct arena arena = {0};
        struct data_request request = {.items = small_items,
                                       SMALL_VARIABLES,
                                       ones,
                                       sizeof(float[SMALL_VARIABLES][SMALL_ELEMENTS]),
                                       &arena};
        ck_assert_msg(shard_push(shard, &request, &error), "%s", error.message);
        arena_free(&arena);
    }
}

START_TEST(racing_pushes_to_many_small_variables_all_count)
{
    static char names[SMALL_VARIABLES][2];
    static int64_t ids[SMALL_ROWS];
    for (int64_t i = 0; i < SMALL_ROWS; i++)
        ids[i] = i * (ROWS / SMALL_ROWS);
    for (size_t i = 0; i < SMALL_VARIABLES; i++) {
        struct create_request request = define("sgd", ROWS, WIDTH, LOCKING_MUTEX);
        names[i][0] = (char)('A' + i);
        ck_assert(definition_set_name(&request.definition, names[i], &error));
        create(request);
        small_items[i] =
            (struct item){{names[i], .has_ids = true, .ids = ids, .id_count = SMALL_ROWS}};
    }
    fill_ones();
    run_threads(THREADS, push_to_small_variables);
    struct arena arena = {0};
    struct data_request request = {.items = small_items, SMALL_VARIABLES, .arena = &arena};
    ck_assert(shard_pull(shard, &request, &error));
    size_t right = 0;
    for (size_t i = 0; i < request.output_bytes / sizeof(float); i++)
        right += ((float *)request.output)[i] == -THREADS * ROUNDS;
    ck_assert_uint_eq(right, (size_t)SMALL_VARIABLES * SMALL_ELEMENTS);
    free(request.output);
    arena_free(&arena);
}
END_TEST

static void resend_everything(size_t index)
{
    for (uint64_t sequence = 1; sequence <= 200; sequence++)
        ck_assert(push_one((struct origin){7, sequence, .resend = index > 0}));
}

START_TEST(racing_copies_of_a_push_are_applied_once)
{
    create(define("sgd", 1, 1, LOCKING_MUTEX));
    visit(7, 1);
    run_threads(THREADS, resend_everything);
    assert_weight(0, -200, 0);
    ck_assert_uint_eq(shard->sessions.repeats_dropped, 200 * (THREADS - 1));
}
END_TEST

static void use_or_replace(size_t index)
{
    for (int round = 0; round < 300; round++) {
        if (index % 2)
            create(define("adam", 1, 1, LOCKING_MUTEX));
        bool ok = index == 1 ? shard_drop(shard, &(struct origin){0}, "x", &error)
                             : push_one((struct origin){0});
        ck_assert(ok || error.code == ERROR_NOT_FOUND);
    }
}

START_TEST(dropping_a_variable_in_use_frees_it_afterwards)
{
    run_threads(THREADS, use_or_replace);
    shard_drop(shard, &(struct origin){0}, "x", &error);
    ck_assert_uint_eq(shard->store.memory.used_bytes, 0);
}
END_TEST

static void *push_to_row_0(void *unused)
{
    struct item item = {{.has_ids = true, .ids = &(int64_t){0}, .id_count = 1}};
    ck_assert(push((struct origin){0}, item, &(float){1}, 1));
    return unused;
}

START_TEST(a_wait_for_each_kind_of_lock_is_counted)
{
    create(define("sgd", KEYED_AXIS, 1, LOCKING_MUTEX));
    push_to_row_0(NULL);
    struct variable *x = catalog_acquire(&shard->store, "x", &error);
    pthread_rwlock_t *locks[] = {&x->stripes[0].lock, &x->keyed->rows_lock, &x->keyed->index_lock};
    for (size_t i = 0; i < COUNT(locks); i++) {
        ck_assert_uint_eq(x->stats.lock_waits, i);
        pthread_rwlock_wrlock(locks[i]);
        pthread_t thread;
        ck_assert_int_eq(pthread_create(&thread, NULL, push_to_row_0, NULL), 0);
        while (x->stats.lock_waits == i)
            usleep(1000);
        pthread_rwlock_unlock(locks[i]);
        pthread_join(thread, NULL);
    }
    variable_release(&shard->store, x);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_shard, close_shard);
    tcase_add_test(tests, a_resend_from_outside_the_window_has_an_unknown_outcome);
    tcase_add_test(tests, a_resend_from_a_forgotten_client_has_an_unknown_outcome);
    tcase_add_test(tests, a_connected_client_is_never_forgotten);
    tcase_add_test(tests, a_late_copy_of_a_refused_push_is_not_applied);
    tcase_add_test(tests, the_first_chunk_fixes_the_step_and_options_for_all);
    tcase_add_loop_test(tests, a_hold_can_be_taken_over_once_it_expires_or_its_client_leaves, 0, 2);
    tcase_add_test(tests,
                   a_later_attempt_replaces_what_an_earlier_one_committed_unless_it_has_trained);
    tcase_add_test(tests, a_creator_that_asks_again_is_not_blocked_by_its_own_hold);
    tcase_add_test(tests, giving_up_after_a_takeover_keeps_the_claim);
    tcase_add_loop_test(tests, racing_pushes_all_count_unless_hogwild, 0, LOCKING_COUNT);
    tcase_add_test(tests, racing_pushes_to_many_small_variables_all_count);
    tcase_add_test(tests, racing_copies_of_a_push_are_applied_once);
    tcase_add_test(tests, dropping_a_variable_in_use_frees_it_afterwards);
    tcase_add_test(tests, a_wait_for_each_kind_of_lock_is_counted);
}
