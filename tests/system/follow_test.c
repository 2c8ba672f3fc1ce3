/* Followers and replicas. */
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/limits.h"
#include "tests/support/relay.h"
#include "tests/system/keyed_fixture.h"

#define NORMAL .init = {PARAMD_INIT_NORMAL, .stddev = 1}

static paramd_follower *follow(struct paramd_follow_options options)
{
    paramd_follower *follower;
    options.interval = 0.001;
    assert_ok(paramd_follow(client, &options, &follower, &last_error));
    return follower;
}

static paramd_replica *replicate(const struct paramd_follow_options *options)
{
    paramd_replica *replica;
    assert_ok(paramd_replicate(client, options, &replica, &last_error));
    return replica;
}

static void assert_round(paramd_follower *follower, size_t snapshots, size_t rows, size_t deleted)
{
    size_t seen[3] = {0};
    for (const struct paramd_changes *changes;;) {
        assert_ok(paramd_follower_next(follower, &changes, &last_error));
        if (!changes)
            break;
        seen[0] += changes->starts_over;
        seen[1] += changes->id_count;
        seen[2] += changes->deleted_count;
    }
    ck_assert_msg(seen[0] == snapshots && seen[1] == rows && seen[2] == deleted,
                  "%zu snapshots, %zu rows and %zu deleted, not %zu, %zu and %zu", seen[0], seen[1],
                  seen[2], snapshots, rows, deleted);
}

START_TEST(a_snapshot_is_followed_by_only_what_changed)
{
    start_saving(3, "data", NULL);
    paramd_variable *keyed = create_with("sgd", KEYED("keyed", 64, NORMAL));
    paramd_variable *fixed = create_with("sgd", DEFINITION("fixed", SHAPE(20000, 64)));
    paramd_variable *whole = create_with("adam", DEFINITION("whole", SHAPE(10, 2)));
    push_all(keyed, keys_from(-5, 15000), 1);
    paramd_follower *follower =
        follow((struct paramd_follow_options){NAMES("keyed", "fixed", "whole")});
    assert_round(follower, 3, 35010, 0);
    assert_round(follower, 0, 0, 0);

    for (int i = 0; i < 3; i++)
        push_all(keyed, IDS(1, 2, INT64_MIN), 1);
    write_rows(whole, PARAMD_ASSIGN, IDS(9), VALUES(1, 2));
    push_all(fixed, IDS(0, 19999), 1);
    free(peek(keyed, IDS(3, -77)));
    assert_ok(paramd_delete(client, keyed, IDS(2, 4, -77), &last_error));
    assert_round(follower, 0, 2 + 1 + 2, 2);
    push_all(whole, IDS(3), 1); /* adam moves every row */
    free(pull(keyed, IDS(3, -77), NULL));
    assert_round(follower, 0, 10 + 1, 0);

    assert_ok(paramd_save(client, "now", NULL, &last_error));
    assert_round(follower, 0, 0, 0);
    assert_ok(paramd_restore(client, "now", NULL, &last_error));
    assert_round(follower, 3, 35010, 0);
    paramd_follower_close(follower);
    stop();
}
END_TEST

START_TEST(another_follower_resumes_from_a_cursor_unless_that_is_too_old)
{
    start(1, NULL);
    paramd_variable *x = create_with("sgd", KEYED("x", 1, .seed = 1));
    push_all(x, keys_from(0, LIMIT_DELETED_KEYS + 10), 1);
    struct paramd_follow_options options = {NAMES("x")};
    paramd_follower *follower = follow(options);
    const struct paramd_changes *changes;
    assert_ok(paramd_follower_next(follower, &changes, &last_error));
    size_t left = LIMIT_DELETED_KEYS + 10 - changes->id_count;
    ck_assert(changes->starts_over && left && changes->ids[0] == 0);
    char *cursor = strdup(paramd_follower_cursor(follower));
    paramd_follower_close(follower);

    push_all(x, IDS(0), 1);
    options.cursor = cursor;
    follower = follow(options);
    assert_round(follower, 0, left + 1, 0);
    assert_ok(paramd_delete(client, x, keys_from(1, LIMIT_DELETED_KEYS), &last_error));
    assert_round(follower, 0, 0, LIMIT_DELETED_KEYS);
    assert_ok(paramd_delete(client, x, IDS(0), &last_error));
    assert_round(follower, 0, 0, 1);
    paramd_follower_close(follower);

    for (size_t other_options = 0; other_options < 2; other_options++) {
        follower = follow(options);
        assert_round(follower, 1, 9, 0);
        free(cursor);
        options.cursor = cursor = strdup(paramd_follower_cursor(follower));
        paramd_follower_close(follower);
        options.wire = PARAMD_WIRE_FLOAT16;
    }
    cursor[20] = cursor[20] == '0' ? '1' : '0';
    assert_fails(paramd_follow(client, &options, &follower, &last_error), PARAMD_INVALID,
                 "cursor is damaged");
    free(cursor);
    stop();
}
END_TEST

static const struct {
    enum paramd_dtype dtype;
    enum paramd_wire wire;
    bool average;
} forms[] = {{PARAMD_FLOAT32},
             {PARAMD_FLOAT64, PARAMD_WIRE_AS_IS, true},
             {PARAMD_FLOAT32, PARAMD_WIRE_BFLOAT16, true},
             {PARAMD_FLOAT64, PARAMD_WIRE_FLOAT16},
             {PARAMD_BFLOAT16, PARAMD_WIRE_FLOAT16}};

static void train(paramd_variable *keyed, paramd_variable *fixed, uint64_t *seed)
{
    int64_t ids[200];
    for (size_t i = 0; i < COUNT(ids); i++)
        ids[i] = (int64_t)(random_bits(seed) % 3000);
    push_all(keyed, paramd_ids64(ids, COUNT(ids)), random_signed(seed));
    push_all(fixed, paramd_ids64(ids, COUNT(ids)), random_signed(seed));
    assert_ok(paramd_delete(client, keyed, paramd_ids64(ids, 20), &last_error));
}

START_TEST(a_replica_equals_the_shards_through_disconnects_and_a_restart)
{
    struct relayed_cluster relayed;
    relayed_plan(&relayed, 2, (const char *[]){"--data-dir", "data", NULL});
    relayed_start(&relayed);
    client = cluster_connect(&relayed.shards, &(struct paramd_connect_options){.timeout = 120});
    paramd_variable *keyed = create_with("lazy_adam average=0.9 max_rows=1500 when_full=evict",
                                         KEYED("keyed", 33, .dtype = forms[_i].dtype, NORMAL));
    paramd_variable *fixed = create_with(
        "sgd average=0.9", DEFINITION("fixed", forms[_i].dtype, SHAPE(3000, 33), NORMAL));
    struct paramd_follow_options options = {NAMES("keyed", "fixed"), forms[_i].average,
                                            forms[_i].wire, 0.005};
    paramd_replica *replica = replicate(&options);
    uint64_t seed = (uint64_t)_i + 1;
    for (size_t step = 0; step < 30; step++) {
        train(keyed, fixed, &seed);
        if (step % 5)
            continue;
        struct relay *relay = relayed.relays[step % 2]; /* only the replica is talking */
        unsigned faults = relay_faults(relay);
        relay_cut_after(relay, step % 10 ? RELAY_REPLIES : RELAY_REQUESTS, 0);
        while (relay_faults(relay) == faults)
            usleep(1000);
    }
    assert_replica_equal(replica, keyed, &options);
    assert_replica_equal(replica, fixed, &options);
    ck_assert_uint_eq(status_of(replica).snapshots, 2);

    for (size_t step = 0; step < 10; step++) {
        train(keyed, fixed, &seed);
        if (step == 4) {
            cluster_stop_shard(&relayed.shards, 1);
            cluster_start_shard(&relayed.shards, 1);
        }
    }
    assert_replica_equal(replica, keyed, &options);
    assert_replica_equal(replica, fixed, &options);
    ck_assert_uint_eq(status_of(replica).snapshots, 4);
    paramd_replica_close(replica);
    paramd_close(client);
    relayed_stop(&relayed);
}
END_TEST

static float look_up(paramd_replica *replica, const char *name, int64_t key)
{
    float value;
    assert_ok(paramd_replica_lookup(replica, &(struct paramd_lookup){name, IDS(key), &value, 1},
                                    &last_error));
    return value;
}

START_TEST(a_replica_answers_and_ages_while_its_shard_is_down_and_then_takes_on_the_loss)
{
    start_saving(1, "data", NULL);
    paramd_variable *x = create_with("sgd lr=1", KEYED("x", 1, .seed = 1));
    push_all(x, IDS(1), 1);
    assert_ok(paramd_save(client, "early", NULL, &last_error));
    push_all(x, IDS(1, 2), 1);
    paramd_client *hasty = cluster_connect(
        &cluster, &(struct paramd_connect_options){.timeout = 1, .connect_timeout = 60});
    paramd_replica *replica;
    struct paramd_follow_options options = {NAMES("x"), .interval = 0.01};
    while (paramd_replicate(hasty, &options, &replica, &last_error))
        ck_assert_int_eq(last_error.code, PARAMD_TIMEOUT);
    paramd_close(hasty);
    cluster_kill_shard(&cluster, 0);
    double killed = clock_now();
    assert_fails(paramd_replica_sync(replica, 60, &last_error), PARAMD_TIMEOUT, "shard 0");
    double down = clock_now() - killed;
    ck_assert_double_ge(status_of(replica).age, down);
    ck_assert_int_eq(status_of(replica).problem.code, PARAMD_TIMEOUT);
    assert_close(look_up(replica, "x", 2), -1, 0);

    start_saving_shard(0);
    while (paramd_replica_sync(replica, 60, &last_error))
        ck_assert_int_eq(last_error.code, PARAMD_TIMEOUT);
    assert_close(look_up(replica, "x", 1), -1, 0);
    assert_close(look_up(replica, "x", 2), 0, 0);
    ck_assert_uint_eq(status_of(replica).rows, 1);
    paramd_replica_close(replica);
    stop();
}
END_TEST

START_TEST(a_dropped_variable_holds_up_no_other)
{
    start(2, NULL);
    push_all(create_with("sgd lr=1", KEYED("x", 1, .seed = 1)), IDS(1), 1);
    paramd_variable *y = create_with("sgd lr=1", KEYED("y", 1, .seed = 1));
    struct paramd_follow_options options = {NAMES("x", "y"), .interval = 3600};
    paramd_replica *replica = replicate(&options);
    drop("x");
    push_all(y, IDS(1), 5);
    assert_fails(paramd_replica_sync(replica, 0, &last_error), PARAMD_NOT_FOUND, "'x'");
    assert_close(look_up(replica, "x", 1), -1, 0);
    assert_close(look_up(replica, "y", 1), -5, 0);
    create_with("sgd lr=1", KEYED("x", 1, .seed = 2));
    assert_fails(paramd_replica_sync(replica, 0, &last_error), PARAMD_CONFLICT,
                 "another definition");
    drop("x");
    assert_replica_equal(replica, create_with("sgd lr=1", KEYED("x", 1, .seed = 1)), &options);
    paramd_replica_close(replica);
    stop();
}
END_TEST

START_TEST(a_snapshot_drops_what_it_lacks_even_if_another_variable_fails)
{
    start_saving(2, "data", NULL);
    paramd_variable *y = create_with("sgd lr=1", KEYED("y", 1, .seed = 1));
    assert_ok(paramd_save(client, "early", NULL, &last_error));
    create_with("sgd", KEYED("x", 1, .seed = 1));
    push_all(y, IDS(1), 5);
    paramd_replica *replica = replicate(&(struct paramd_follow_options){NAMES("x", "y")});
    assert_ok(paramd_restore(client, "early", NULL, &last_error));
    assert_fails(paramd_replica_sync(replica, 0, &last_error), PARAMD_NOT_FOUND, "'x'");
    assert_close(look_up(replica, "y", 1), 0, 0);
    paramd_replica_close(replica);
    stop();
}
END_TEST

/* Deleting takes every lock of the variable, and a restore every lock of the shard. */
START_TEST(a_follower_that_stops_in_a_snapshot_holds_nothing_up)
{
    start_saving(1, "data", NULL);
    paramd_variable *x = create_with("sgd", KEYED("x", 64, .seed = 1));
    push_all(x, keys_from(0, 10000), 1);
    paramd_follower *follower = follow((struct paramd_follow_options){NAMES("x")});
    const struct paramd_changes *changes;
    assert_ok(paramd_follower_next(follower, &changes, &last_error));
    ck_assert(changes->starts_over && !changes->ends_snapshot);
    push_all(x, keys_from(0, 20000), 1);
    assert_ok(paramd_delete(client, x, keys_from(5, 20000), &last_error));
    assert_ok(paramd_save(client, "now", NULL, &last_error));
    assert_ok(paramd_restore(client, "now", NULL, &last_error));
    assert_ok(paramd_follower_next(follower, &changes, &last_error));
    ck_assert(changes->starts_over && changes->ends_snapshot && changes->id_count == 5);
    paramd_follower_close(follower);
    stop();
}
END_TEST

START_TEST(what_cannot_be_followed_or_looked_up_is_refused_by_name)
{
    start(1, NULL);
    create_with("sgd", KEYED("x", 1, .seed = 1));
    create_with("sgd", DEFINITION("w", SHAPE(4), .init.value = 3));
    paramd_replica *replica;
#define REPLICATE(...) \
    paramd_replicate(client, &(struct paramd_follow_options){__VA_ARGS__}, &replica, &last_error)
    assert_fails(REPLICATE(0), PARAMD_INVALID, "no variables");
    assert_fails(REPLICATE(NAMES("none")), PARAMD_NOT_FOUND, "'none'");
    assert_fails(REPLICATE(NAMES("x", "x")), PARAMD_INVALID, "named twice");
    assert_fails(REPLICATE(NAMES("x"), .average = true), PARAMD_INVALID, "no slot 'average'");
    assert_fails(REPLICATE(NAMES("x"), .interval = -1), PARAMD_INVALID, "interval");
    assert_fails(REPLICATE(NAMES("x"), .cursor = ""), PARAMD_INVALID, "no cursor");
    assert_ok(REPLICATE(NAMES("x", "w")));
    float values[4];
#define LOOK_UP(...) \
    paramd_replica_lookup(replica, &(struct paramd_lookup){__VA_ARGS__}, &last_error)
    assert_fails(LOOK_UP("y", IDS(1), values, 1), PARAMD_NOT_FOUND, "does not follow");
    assert_fails(LOOK_UP("x", ALL_ROWS, values, 0), PARAMD_INVALID, "takes ids");
    assert_fails(LOOK_UP("w", IDS(4), values, 1), PARAMD_INVALID, "outside its 4 rows");
    assert_fails(LOOK_UP("w", IDS(1), values, 2), PARAMD_INVALID, "the count is 2");
    assert_fails(LOOK_UP("w", IDS(1), values, 1, PARAMD_FLOAT64), PARAMD_INVALID, "float64");
    assert_ok(LOOK_UP("w", paramd_range(2, 2), values, 2));
    assert_close(values[1], 3, 0);
    paramd_replica_close(replica);
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    add_saving_fixture(tests);
    tcase_add_test(tests, a_snapshot_is_followed_by_only_what_changed);
    tcase_add_test(tests, another_follower_resumes_from_a_cursor_unless_that_is_too_old);
    tcase_add_loop_test(tests, a_replica_equals_the_shards_through_disconnects_and_a_restart, 0,
                        COUNT(forms));
    tcase_add_test(tests,
                   a_replica_answers_and_ages_while_its_shard_is_down_and_then_takes_on_the_loss);
    tcase_add_test(tests, a_dropped_variable_holds_up_no_other);
    tcase_add_test(tests, a_snapshot_drops_what_it_lacks_even_if_another_variable_fails);
    tcase_add_test(tests, a_follower_that_stops_in_a_snapshot_holds_nothing_up);
    tcase_add_test(tests, what_cannot_be_followed_or_looked_up_is_refused_by_name);
}
