/* Keyed variables: their rows, admission, eviction and limits. */
#include <stdlib.h>

#include "common/clock.h"
#include "tests/support/threads.h"
#include "tests/system/keyed_fixture.h"

#define NORMAL .init = {PARAMD_INIT_NORMAL, .mean = 0.1, .stddev = 0.5}
#define EXTREMES IDS(0, -1, INT64_MIN, INT64_MAX, 1, INT64_MIN + 1, INT64_C(1) << 32, UINT32_MAX)

START_TEST(any_int64_is_a_row_of_its_own)
{
    start(3, NULL);
    paramd_variable *x = create_with("sgd lr=1", KEYED("x", 1, .layout = (enum paramd_layout)_i));
    ck_assert(paramd_variable_keyed(x));
    push(x, EXTREMES, VALUES(1, 2, 3, 4, 5, 6, 7, 8));
    push(x, IDS(INT64_MIN, -1, INT64_MIN), VALUES(10, 20, 30));
    assert_rows(x, EXTREMES, VALUES(-1, -22, -43, -4, -5, -6, -7, -8), 0);
    assert_rows(x, paramd_ids32((const int32_t[]){-1}, 1), VALUES(-22), 0);
    ck_assert_uint_eq(rows_in("x"), 8);
    assert_ok(paramd_delete(client, x, IDS(-1, 77, -1, INT64_MAX), &last_error));
    size_t count;
    int64_t *keys = scan_all(x, &count);
    const int64_t left[] = {INT64_MIN, INT64_MIN + 1, 0, 1, UINT32_MAX, INT64_C(1) << 32};
    ck_assert_uint_eq(count, COUNT(left));
    ck_assert_mem_eq(keys, left, sizeof left);
    free(keys);
    stop();
}
END_TEST

static const struct {
    const char *recipe;
    enum paramd_dtype dtype;
    enum paramd_locking locking;
} mixtures[] = {
    {"sgd noise=0.01 weight_decay=0.1 penalty=group_rows penalty_scale=0.1"},
    {"momentum nesterov=1 save_step=1 save_grad=1", PARAMD_FLOAT64},
    {"adagrad initial_accumulator=0.3", PARAMD_FLOAT32, PARAMD_LOCK_FREE},
    {"rowwise_adagrad average=0.9", PARAMD_BFLOAT16},
    {"rmsprop centered=1 momentum=0.5", PARAMD_FLOAT16, PARAMD_HOGWILD},
    {"lazy_adam penalty=l1 penalty_scale=0.01 projection=nonnegative"},
    {"amsgrad", PARAMD_FLOAT64, PARAMD_LOCK_FREE},
    {"nesterov lr=0.1"},
    {"add_sign", PARAMD_FLOAT64},
    {"power_sign average=0.5", PARAMD_FLOAT32, PARAMD_HOGWILD},
    {"variational_sgd examples=100 burnin=1"},
    {"ftrl l1=0.01"},
    {"lazy_nadam", PARAMD_FLOAT64},
    {"partial_rowwise_adam", PARAMD_BFLOAT16, PARAMD_HOGWILD},
};

/* Of the weights and every slot, with some rows never used. */
static uint64_t train_and_digest(size_t mixture, int64_t rows, double *penalty)
{
    enum { ROWS = 3000, WIDTH = 5, IDS_A_STEP = 400 };
    paramd_variable *x = create_with(mixtures[mixture].recipe,
                                     DEFINITION("x", mixtures[mixture].dtype, SHAPE(rows, WIDTH),
                                                NORMAL, .locking = mixtures[mixture].locking));
    struct transport exact = {arithmetic_of(x)};
    uint64_t seed = mixture + 1;
    for (size_t step = 0; step < 8; step++) {
        int64_t ids[IDS_A_STEP];
        for (size_t i = 0; i < IDS_A_STEP; i++)
            ids[i] = (int64_t)(random_bits(&seed) % ROWS);
        double *values = random_values(&seed, (size_t)IDS_A_STEP * WIDTH);
        if (step == 2 || step == 5)
            write_as(exact.dtype, x, step == 2 ? PARAMD_ADD : PARAMD_ASSIGN,
                     paramd_ids64(ids, IDS_A_STEP), values);
        else
            assert_ok(try_push_as(exact, x, paramd_ids64(ids, IDS_A_STEP), values));
        if (step == 3 && strstr(mixtures[mixture].recipe, "_sign"))
            assert_ok(try_set("x", "beta=0.5"));
        free(values);
    }
    struct paramd_description *description;
    assert_ok(paramd_describe(client, "x", &description, &last_error));
    uint64_t digest = 0;
    for (size_t s = 0; s <= description->slot_count; s++) {
        static double values[ROWS * WIDTH];
        memset(values, 0, sizeof values);
        struct paramd_pull_item item = {x,
                                        keys_from(0, ROWS),
                                        values,
                                        ROWS * (s ? description->slot_widths[s - 1] : WIDTH),
                                        exact.dtype,
                                        s ? description->slots[s - 1] : NULL,
                                        .read_only = true};
        assert_ok(paramd_pull(client, &item, 1, &last_error));
        for (size_t i = 0; i < sizeof values; i++)
            digest = (digest ^ ((const uint8_t *)values)[i]) * UINT64_C(1099511628211);
    }
    paramd_free(description);
    ck_assert(rows != PARAMD_KEYED || rows_in("x") < ROWS);
    free(pull_as(exact, x, keys_from(0, ROWS), NULL));
    assert_ok(paramd_penalty(client, x, penalty, &last_error));
    drop("x");
    return digest;
}

START_TEST(promise_1_it_has_the_bits_of_a_fixed_size_variable_on_any_layout)
{
    start((size_t)_i * 2 + 1, NULL);
    for (size_t mixture = 0; mixture < COUNT(mixtures); mixture++) {
        double fixed_penalty, keyed_penalty;
        ck_assert_msg(train_and_digest(mixture, 3000, &fixed_penalty) ==
                          train_and_digest(mixture, PARAMD_KEYED, &keyed_penalty),
                      "%s", mixtures[mixture].recipe);
        assert_close(keyed_penalty, fixed_penalty, 1e-12);
    }
    stop();
}
END_TEST

START_TEST(only_an_ordinary_pull_makes_rows_and_a_deleted_one_starts_afresh)
{
    start(2, NULL);
    paramd_variable *x = create_with("adagrad initial_accumulator=2 penalty=l1 penalty_scale=1",
                                     KEYED("x", 1, NORMAL));
    double *initial = peek(x, EXTREMES);
    assert_pulled(pull(x, IDS(5, 5), "a"), VALUES(2, 2), 2, 0);
    ck_assert_uint_eq(rows_in("x"), 0);
    assert_rows(x, EXTREMES, initial, 0);
    ck_assert_uint_eq(rows_in("x"), 8);

    push_all(x, EXTREMES, 1);
    assert_ok(paramd_delete(client, x, EXTREMES, &last_error));
    double penalty;
    assert_ok(paramd_penalty(client, x, &penalty, &last_error));
    assert_close(penalty, 0, 0);
    assert_rows(x, EXTREMES, initial, 0);
    assert_pulled(pull(x, IDS(-1), "a"), VALUES(2), 1, 0);
    free(initial);
    stop();
}
END_TEST

START_TEST(a_key_gets_its_row_at_its_nth_push)
{
    start(2, NULL);
    paramd_variable *x = create_with("sgd lr=1 admit_after=3", KEYED("x", 1, .init.value = 100));
    push(x, IDS(7, 7, 7, 8), VALUES(1, 1, 1, 1));
    push(x, IDS(7, 9), VALUES(2, 2));
    assert_rows(x, IDS(7, 8, 9), VALUES(100, 100, 100), 0);
    ck_assert_uint_eq(rows_in("x"), 0);
    push(x, IDS(8, 7, 9), VALUES(3, 4, 5));
    assert_rows(x, IDS(8, 7, 9), VALUES(100, 96, 100), 0);

    assert_ok(paramd_delete(client, x, IDS(7, 8), &last_error));
    push(x, IDS(7, 8, 9), VALUES(1, 1, 1));
    write_rows(x, PARAMD_ADD, IDS(10), VALUES(1));
    assert_rows(x, IDS(7, 8, 9, 10), VALUES(100, 100, 99, 101), 0);

    struct paramd_push_item item = {x, IDS(11), (const float[]){1}, 1};
    assert_ok(
        paramd_push(client, (struct paramd_push_item[]){item, item, item, item}, 4, &last_error));
    assert_rows(x, IDS(11), VALUES(98), 0);
    stop();
}
END_TEST

START_TEST(admission_keeps_as_many_counts_as_asked_and_never_admits_early)
{
    start(1, NULL);
    paramd_variable *x = create_with("sgd admit_after=2 admit_keys=7000", KEYED("x", 1, .seed = 1));
    for (int pass = 0; pass < 2; pass++)
        push_all(x, keys_from(0, 7000), 1);
    ck_assert_uint_ge(rows_in("x"), 6990);

    uint64_t before = rows_in("x");
    for (int64_t round = 1; round <= 20; round++)
        push_all(x, keys_from(round * 10000, 10000), 1);
    ck_assert_uint_eq(rows_in("x"), before);

    /* Keys that come in turn, twice as many as it has room for, do not starve each other. */
    for (int64_t round = 0; round < 200; round++)
        push_all(x, keys_from(-14000 + round % 20 * 700, 700), 1);
    ck_assert_uint_ge(rows_in("x"), before + 13500);
    stop();
}
END_TEST

/* Its first chunk takes the step, and the sweeper has time to come by before the last. */
START_TEST(a_push_in_many_chunks_keeps_all_its_keys_from_going_idle)
{
    enum { KEYS = 4096, STEPS = 12 };
    start(1, NULL);
    paramd_variable *x = create_with("sgd lr=1 idle_steps=1", KEYED("x", 2048, .seed = 1));
    for (int step = 0; step < STEPS; step++)
        push_all(x, keys_from(0, KEYS), 1);
    assert_close(peek_one(x, KEYS - 1), -STEPS, 0);
    push_all(x, IDS(0), 1);
    await_rows("x", 1);
    stop();
}
END_TEST

static paramd_group *groups[2];
static paramd_variable *shared_table;

/* Rank 1 is late, and meanwhile gives the row that rank 0 has staged for to another key. */
static void step_while_the_table_refills(size_t rank)
{
    if (rank) {
        await_rows("x", 1);
        assert_ok(paramd_delete(client, shared_table, IDS(1), &last_error));
        write_rows(shared_table, PARAMD_ASSIGN, IDS(2), VALUES(0));
    }
    struct paramd_push_item item = {shared_table, IDS((int64_t)rank + 1), (const float[]){2}, 1};
    assert_ok(paramd_group_run(groups[rank], &(struct paramd_batch){&item, 1}, NULL, &last_error));
}

START_TEST(a_sync_step_that_has_closed_is_applied_even_to_a_full_table)
{
    start(1, NULL);
    shared_table = create_with("sgd lr=1 max_rows=1", KEYED("x", 1, .seed = 1));
    for (unsigned rank = 0; rank < 2; rank++)
        assert_ok(paramd_join(client, &(struct paramd_group_options){"g", rank, 2}, &groups[rank],
                              &last_error));
    run_threads(2, step_while_the_table_refills);
    assert_rows(shared_table, IDS(1, 2), VALUES(-1, -1), 0);
    for (unsigned rank = 0; rank < 2; rank++)
        assert_ok(paramd_leave(groups[rank], &last_error));
    stop();
}
END_TEST

START_TEST(clipping_and_sync_steps_count_as_one_push)
{
    start(2, NULL);
    paramd_variable *x = create_with("sgd lr=1 admit_after=2", KEYED("x", 1, .seed = 1));
    push(x, IDS(-1, 2), VALUES(9, 9));
    struct paramd_push_item item = {x, IDS(-1, 2, 3), (const float[]){3, 4, 12}, 3};
    assert_ok(
        paramd_run(client, &(struct paramd_batch){&item, 1, .clip_global_norm = 1}, &last_error));
    assert_rows(x, IDS(-1, 2, 3), VALUES(-0.6, -0.8, 0), 1e-6);

    paramd_group *group;
    assert_ok(paramd_join(client, &(struct paramd_group_options){"g", 0, 1}, &group, &last_error));
    item.rows = IDS(3, 4, -1);
    assert_ok(paramd_group_run(group, &(struct paramd_batch){&item, 1}, NULL, &last_error));
    assert_rows(x, item.rows, VALUES(-3, 0, -12.6), 1e-6);
    assert_ok(paramd_group_run(group, &(struct paramd_batch){&item, 1}, NULL, &last_error));
    assert_rows(x, item.rows, VALUES(-6, -4, -24.6), 1e-6);
    assert_ok(paramd_leave(group, &last_error));
    stop();
}
END_TEST

START_TEST(a_full_table_refuses_new_keys_and_loses_nothing)
{
    start(1, NULL);
    paramd_variable *x = create_with("sgd lr=1 max_rows=10", KEYED("x", 1, .seed = 1));
    paramd_variable *y = create_with("sgd lr=1", KEYED("y", 1, .seed = 1));
    push_all(x, keys_from(0, 9), 1);
    struct paramd_push_item items[] = {{y, IDS(1), (const float[]){1}, 1},
                                       {x, IDS(0, 9, 10), (const float[]){1, 1, 1}, 3}};
    assert_fails(paramd_push(client, items, 2, &last_error), PARAMD_EXHAUSTED, "max_rows of 10");
    ck_assert_int_eq(last_error.outcome, PARAMD_NOT_APPLIED);
    ck_assert_uint_eq(rows_in("x") + rows_in("y") + step_of("y"), 9);
    paramd_group *group;
    assert_ok(paramd_join(client, &(struct paramd_group_options){"g", 0, 1}, &group, &last_error));
    assert_fails(paramd_group_run(group, &(struct paramd_batch){items, 2}, NULL, &last_error),
                 PARAMD_EXHAUSTED, "variable 'x': it is full");
    assert_ok(paramd_group_run(group, &(struct paramd_batch){items, 1}, NULL, &last_error));
    assert_ok(paramd_leave(group, &last_error));

    push_all(x, keys_from(0, 10), 1);
    assert_pulled(peek(x, IDS(0, 9, 10)), VALUES(-2, -1, 0), 3, 0);
    assert_ok(paramd_delete(client, x, IDS(3), &last_error));
    push_all(x, IDS(10), 1);
    assert_fails(try_push_all(x, IDS(11), 1), PARAMD_EXHAUSTED, "it is full");
    assert_ok(try_set("x", "max_rows=11"));
    push_all(x, IDS(11), 1);
    stop();
}
END_TEST

START_TEST(it_grows_up_to_the_memory_limit_restores_there_and_gives_that_back)
{
    enum { STEP = 1000 };
    start_saving(1, "data", (const char *[]){"--memory-limit", "28M", NULL});
    for (int round = 0; round < 2; round++) {
        paramd_variable *x = create_with("momentum lr=1", KEYED("x", 64, .seed = 1));
        int64_t made = 0;
        for (int64_t step = 1; try_push_all(x, keys_from(made, STEP), (double)step) == PARAMD_OK;
             step++)
            made += STEP;
        assert_contains(last_error.message, "no room for 1000 new keys");
        assert_contains(last_error.message, "memory-limit");
        ck_assert_int_ge(made, 40000);
        ck_assert_uint_eq(rows_in("x"), made);
        for (int64_t end = made; try_push_all(x, keys_from(end, 1), 1) == PARAMD_OK;)
            end++;
        assert_ok(paramd_save(client, "full", NULL, &last_error));
        assert_ok(paramd_restore(client, "full",
                                 &(struct paramd_checkpoint_options){.weights_only = round},
                                 &last_error));
        for (int64_t step = 1; step * STEP <= made; step++)
            assert_close(peek_one(x, step * STEP - 1), (double)-step, 0);
        assert_ok(paramd_delete(client, x, keys_from(0, STEP), &last_error));
        push_all(x, keys_from(made, STEP), 1);
        drop("x");
    }
    stop();
}
END_TEST

START_TEST(the_least_recently_used_make_way)
{
    enum { MOST = 2000, HOT = 200 };
    start(2, NULL);
    paramd_variable *x =
        create_with("sgd lr=1 max_rows=2000 when_full=evict", KEYED("x", 1, .seed = 1));
    for (int64_t round = 1; round <= 100; round++) {
        push_all(x, keys_from(0, HOT), 1);
        push_all(x, keys_from(round * 1000, 100), 1);
        ck_assert_uint_le(rows_in("x"), MOST);
    }
    ck_assert_uint_ge(rows_in("x"), MOST - MOST / 256 - 2);
    for (int64_t key = 0; key < HOT; key++)
        assert_close(peek_one(x, key), -100, 0);
    size_t count, old = 0;
    int64_t *keys = scan_all(x, &count);
    for (size_t i = 0; i < count; i++)
        old += keys[i] >= HOT && keys[i] < 70000;
    free(keys);
    ck_assert_uint_le(old, 20);

    /* One request never evicts its own keys, even past the limit. */
    static float ones[3 * MOST], sums[3 * MOST];
    for (size_t i = 0; i < COUNT(ones); i++)
        ones[i] = 1;
    struct paramd_write_item add = {x,
                                    keys_from(-3 * (int64_t)MOST + 1, COUNT(ones)),
                                    ones,
                                    COUNT(ones),
                                    .kind = PARAMD_ADD,
                                    .result = sums};
    assert_ok(paramd_write(client, &add, 1, &last_error));
    ones[COUNT(ones) - 1] = -99;
    ck_assert_mem_eq(sums, ones, sizeof ones);
    await_rows("x", MOST);
    assert_ok(try_set("x", "max_rows=10"));
    await_rows("x", 10);
    stop();
}
END_TEST

START_TEST(idle_rows_go_by_steps_and_by_time)
{
    start(2, NULL);
    paramd_variable *x = create_with("sgd lr=1 idle_steps=2", KEYED("x", 1, .seed = 1));
    push_all(x, IDS(1, 2, 3, 4), 1);
    push_all(x, IDS(5), 1);
    assert_rows(x, IDS(2), VALUES(-1), 0);
    assert_close(peek_one(x, 3), -1, 0);
    push_all(x, IDS(1), 1);
    assert_pulled(peek(x, IDS(1, 2, 3, 4, 5)), VALUES(-2, -1, 0, 0, -1), 5, 0);
    ck_assert(!has_row(x, 3));
    push_all(x, IDS(4), 5);
    assert_close(peek_one(x, 4), -5, 0);
    await_rows("x", 2);

    paramd_variable *y = create_with("idle_seconds=0.3", KEYED("y", 1, .seed = 1));
    double before = clock_now();
    write_rows(y, PARAMD_ASSIGN, IDS(1, 2, 3), VALUES(1, 2, 3));
    await_rows("y", 0);
    ck_assert_double_ge(clock_now() - before, 0.3);
    stop();
}
END_TEST

START_TEST(what_needs_all_rows_is_refused_by_name)
{
    start(1, NULL);
    const char *const refused[][2] = {
        {"adam", "takes lazy_adam"},
        {"sgd penalty=max_columns penalty_scale=1", "max_columns needs all rows"},
        {"variational_sgd examples=1 single_rate=1", "single_rate needs all rows"},
        {"sgd when_full=evict", "needs max_rows"},
        {"sgd max_rows=9 idle_steps=3", "takes no steps"},
        {"sgd admit_after=256", "at most 255"},
        {"sgd admit_after=2 admit_keys=1e12", "admit_keys must be at most"},
        {"sgd admit_keys=5", "no effect without admit_after"},
        {"sgd idle_seconds=1e9", "idle_seconds must be at most"},
        {"idle_steps=3", "need a rule"}};
    for (size_t i = 0; i < COUNT(refused); i++)
        assert_fails(try_create(refused[i][0], KEYED("x", 2, .seed = 1), NULL), PARAMD_INVALID,
                     refused[i][1]);
    assert_fails(try_create("sgd",
                            KEYED("x", 1, .init = {PARAMD_INIT_VALUES, .values = &(float){1}, 1}),
                            NULL),
                 PARAMD_INVALID, "no initial values");
    assert_fails(try_create("sgd max_rows=5", DEFINITION("x", SHAPE(4)), NULL), PARAMD_INVALID,
                 "keyed variables only");
    assert_fails(try_create("sgd", DEFINITION("x", SHAPE(4, PARAMD_KEYED)), NULL), PARAMD_INVALID,
                 "axis 1");

    paramd_variable *x = create_with("sgd", KEYED("x", 2, .seed = 1));
    paramd_variable *fixed = create_with("sgd", DEFINITION("fixed", SHAPE(4, 2)));
    assert_fails(try_create("sgd", DEFINITION("x", SHAPE(4, 2), .seed = 1), NULL), PARAMD_CONFLICT,
                 "(keyed, 2), not (4, 2)");
    assert_fails(try_set("x", "admit_after=2"), PARAMD_INVALID, "is fixed");
    assert_fails(try_push_all(x, ALL_ROWS, 1), PARAMD_INVALID, "it is keyed, so it takes ids");
    assert_fails(paramd_delete(client, x, paramd_range(0, 1), &last_error), PARAMD_INVALID,
                 "takes ids");
    assert_fails(paramd_delete(client, fixed, IDS(1), &last_error), PARAMD_INVALID, "not keyed");

    push_all(x, IDS(1, 2), 1);
    uint64_t cursor = 0;
    int64_t key;
    size_t count;
    assert_fails(paramd_scan(client, fixed, &cursor, &key, 1, &count, &last_error), PARAMD_INVALID,
                 "not keyed");
    assert_ok(paramd_scan(client, x, &cursor, &key, 1, &count, &last_error));
    drop("x");
    x = create_with("sgd", KEYED("x", 2, .seed = 1));
    assert_fails(paramd_scan(client, x, &cursor, &key, 1, &count, &last_error), PARAMD_ABORTED,
                 "begin again");
    stop();
}
END_TEST

enum { PUSHERS = 4, ROUNDS = 60, FRESH = 300, WIDE = 16 };

/* All push the same new keys to both variables, in either order, among keys that come and go. */
static void push_or_churn(size_t index)
{
    static _Thread_local float ones[FRESH * WIDE];
    for (size_t i = 0; i < COUNT(ones); i++)
        ones[i] = 1;
    paramd_client *own =
        cluster_connect(&cluster, &(struct paramd_connect_options){.timeout = 120});
    paramd_variable *both[2];
    assert_ok(paramd_open(own, "x", &both[index % 2], &last_error));
    assert_ok(paramd_open(own, "y", &both[1 - index % 2], &last_error));
    for (int64_t round = 0; round < ROUNDS; round++) {
        bool churns = index >= PUSHERS;
        struct paramd_rows keys = keys_from(churns ? -FRESH * (round + 1) : FRESH * round, FRESH);
        struct paramd_push_item items[] = {{both[0], keys, ones, COUNT(ones)},
                                           {both[1], keys, ones, COUNT(ones)}};
        assert_ok(paramd_push(own, items, 2, &last_error));
        for (size_t v = 0; churns && v < 2; v++)
            assert_ok(paramd_delete(own, both[v], keys, &last_error));
        if (churns && round % 20 == 0)
            assert_ok(paramd_save(own, "busy", NULL, &last_error));
    }
    paramd_close(own);
}

START_TEST(promise_2_no_push_is_lost_while_tables_grow_and_rows_are_reused)
{
    start_saving(2, "data", (const char *[]){"--threads", "4", NULL});
    paramd_variable *x =
        create_with("sgd lr=1", KEYED("x", WIDE, .locking = (enum paramd_locking)_i));
    paramd_variable *y = create_with("sgd lr=1 admit_after=2", KEYED("y", WIDE, .seed = 1));
    struct paramd_follow_options options = {NAMES("x", "y"), .interval = 0.002};
    paramd_replica *replica;
    assert_ok(paramd_replicate(client, &options, &replica, &last_error));
    run_threads(PUSHERS + 1, push_or_churn);
    for (int v = 0; v < 2; v++) {
        double *values = peek(v ? y : x, keys_from(0, (size_t)ROUNDS * FRESH));
        for (size_t i = 0; i < (size_t)ROUNDS * FRESH * WIDE; i++)
            if (values[i] != v - PUSHERS)
                ck_abort_msg("element %zu is %g", i, values[i]);
        free(values);
        assert_replica_equal(replica, v ? y : x, &options);
    }
    ck_assert_uint_eq(rows_in("x"), (size_t)ROUNDS * FRESH);
    paramd_replica_close(replica);

    assert_ok(paramd_restore(client, "busy", NULL, &last_error));
    size_t count;
    int64_t *keys = scan_all(y, &count);
    double *values = peek(y, paramd_ids64(keys, count));
    for (size_t i = 0; i < count * WIDE; i++)
        if (keys[i / WIDE] < 0 || values[i] != values[i / WIDE * WIDE] ||
            !(values[i] <= 0 && values[i] > -PUSHERS))
            ck_abort_msg("element %zu of the save is %g", i, values[i]);
    free(keys);
    free(values);
    stop();
}
END_TEST

START_TEST(strings_have_the_keys_that_python_gives_them)
{
    int64_t keys[2];
    paramd_string_keys((const char *[]){"abc", ""}, NULL, 2, keys);
    ck_assert_int_eq(keys[0], 4952883123889572249);
    ck_assert_int_eq(keys[1], -1205034819632174695);
    paramd_string_keys((const char *[]){"abc", "abcdef"}, (size_t[]){4, 3}, 2, keys);
    ck_assert_int_eq(keys[0], -407785461081678849);
    ck_assert_int_eq(keys[1], 4952883123889572249);
}
END_TEST

void add_tests(TCase *tests)
{
    add_saving_fixture(tests);
    tcase_add_test(tests, strings_have_the_keys_that_python_gives_them);
    tcase_add_loop_test(tests, any_int64_is_a_row_of_its_own, 0, 3);
    tcase_add_loop_test(tests, promise_1_it_has_the_bits_of_a_fixed_size_variable_on_any_layout, 0,
                        2);
    tcase_add_test(tests, only_an_ordinary_pull_makes_rows_and_a_deleted_one_starts_afresh);
    tcase_add_test(tests, a_key_gets_its_row_at_its_nth_push);
    tcase_add_test(tests, admission_keeps_as_many_counts_as_asked_and_never_admits_early);
    tcase_add_test(tests, a_push_in_many_chunks_keeps_all_its_keys_from_going_idle);
    tcase_add_test(tests, a_sync_step_that_has_closed_is_applied_even_to_a_full_table);
    tcase_add_test(tests, clipping_and_sync_steps_count_as_one_push);
    tcase_add_test(tests, a_full_table_refuses_new_keys_and_loses_nothing);
    tcase_add_test(tests, it_grows_up_to_the_memory_limit_restores_there_and_gives_that_back);
    tcase_add_test(tests, the_least_recently_used_make_way);
    tcase_add_test(tests, idle_rows_go_by_steps_and_by_time);
    tcase_add_test(tests, what_needs_all_rows_is_refused_by_name);
    tcase_add_loop_test(tests, promise_2_no_push_is_lost_while_tables_grow_and_rows_are_reused, 0,
                        2);
}
