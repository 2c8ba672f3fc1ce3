/* Seeded histories of a keyed variable against a plain dictionary, with a replica watching. */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/system/keyed_fixture.h"

enum { KEYS = 150, MOST_NAMED = 24, TURNS = 400 };

static const struct eviction_policy {
    unsigned admit_after, idle_steps, max_rows;
} policies[] = {{1}, {3}, {1, 9}, {2, 14}, {1, 0, 96}, {2, 20, 96}};

static struct dictionary {
    struct entry {
        bool has_row;
        double weight, momentum;
        unsigned pushes, used;
    } entries[KEYS];
    unsigned step;
} model, saved;

static struct eviction_policy policy;
static int64_t keys[KEYS];
static double initial[KEYS];
static paramd_variable *x;
static uint64_t seed;

static void use(size_t index)
{
    struct entry *entry = &model.entries[index];
    if (!entry->has_row)
        *entry = (struct entry){true, initial[index]};
    entry->used = model.step;
}

struct choice {
    bool named[KEYS];
    double sums[KEYS];
    int64_t ids[MOST_NAMED];
    double values[MOST_NAMED];
    size_t count;
};

static struct paramd_rows choose(struct choice *choice)
{
    *choice = (struct choice){.count = random_bits(&seed) % MOST_NAMED};
    for (size_t i = 0; i < choice->count; i++) {
        size_t index = random_bits(&seed) % (1 + random_bits(&seed) % KEYS);
        choice->named[index] = true;
        choice->ids[i] = keys[index];
        choice->sums[index] += choice->values[i] = random_signed(&seed);
    }
    return paramd_ids64(choice->ids, choice->count);
}

static void model_push(const struct choice *choice)
{
    model.step++;
    for (size_t i = 0; i < KEYS; i++) {
        struct entry *entry = &model.entries[i];
        if (choice->named[i] && (entry->has_row || ++entry->pushes == policy.admit_after)) {
            use(i);
            entry->momentum = entry->momentum / 2 + choice->sums[i];
            entry->weight -= entry->momentum;
        }
        if (entry->has_row && policy.idle_steps && model.step - entry->used >= policy.idle_steps)
            *entry = (struct entry){0};
    }
}

static void change(struct choice *choice)
{
    struct paramd_rows rows = choose(choice);
    unsigned action = random_bits(&seed) % 10;
    if (action < 6) {
        push(x, rows, choice->values);
        model_push(choice);
    } else if (action < 8) {
        free(pull(x, rows, NULL));
    } else if (action == 8) {
        write_rows(x, PARAMD_ADD, rows, choice->values);
    } else {
        assert_ok(paramd_delete(client, x, rows, &last_error));
    }
    for (size_t i = 0; action >= 6 && i < KEYS; i++) {
        if (!choice->named[i])
            continue;
        if (action == 9)
            model.entries[i] = (struct entry){0};
        else if (action == 8 || policy.admit_after == 1 || model.entries[i].has_row)
            use(i);
        if (action == 8)
            model.entries[i].weight += choice->sums[i];
    }
}

/* Which rows make way under max_rows is the shards' choice, as long as they were not just named. */
static size_t compare(const struct choice *latest)
{
    size_t count, expected = 0, evicted = 0;
    int64_t *scanned = scan_all(x, &count);
    double *weights = peek(x, paramd_ids64(keys, KEYS));
    double *momenta = pull(x, paramd_ids64(keys, KEYS), "a");
    for (size_t i = 0; i < KEYS; i++) {
        struct entry *entry = &model.entries[i];
        bool listed = false;
        for (size_t s = 0; s < count; s++)
            listed |= scanned[s] == keys[i];
        if (policy.max_rows && entry->has_row && !listed && !latest->named[i]) {
            *entry = (struct entry){0};
            evicted++;
        }
        if (listed != entry->has_row)
            ck_abort_msg("key number %zu %s a row at step %u", i, listed ? "has" : "lacks",
                         model.step);
        assert_close(weights[i], listed ? entry->weight : initial[i], 1e-12);
        assert_close(momenta[i], entry->momentum, 1e-12);
        expected += listed;
    }
    ck_assert_uint_eq(count, expected);
    ck_assert_uint_le(evicted, latest->count);
    free(scanned);
    free(weights);
    free(momenta);
    return count;
}

static void assert_replica_catches_up(paramd_replica *replica,
                                      const struct paramd_follow_options *options)
{
    await_rows("x", compare(&(struct choice){0}));
    assert_replica_equal(replica, x, options);
}

static void save(void)
{
    assert_ok(paramd_save(client, "latest", NULL, &last_error));
    saved = model;
}

/* Each shard's share of max_rows may no longer hold its rows, so that is lifted first. */
static void change_shards(size_t shards)
{
    assert_ok(try_set("x", "when_full=refuse max_rows=0"));
    policy.max_rows = 0;
    save();
    stop();
    start_saving(shards, "data", NULL);
    assert_ok(paramd_open(client, "x", &x, &last_error));
}

static void live(size_t turns)
{
    struct paramd_follow_options options = {NAMES("x"), .interval = 0.01};
    paramd_replica *replica;
    assert_ok(paramd_replicate(client, &options, &replica, &last_error));
    for (size_t turn = 0; turn < turns; turn++) {
        struct choice choice = {0};
        unsigned event = random_bits(&seed) % 60;
        if (event == 0) {
            save();
        } else if (event == 1) {
            assert_ok(paramd_restore(client, "latest", NULL, &last_error));
            model = saved;
        } else if (event == 2 && turn % 2) {
            size_t shard = random_bits(&seed) % cluster.shard_count;
            cluster_stop_shard(&cluster, shard);
            start_saving_shard(shard);
        } else if (event == 3) {
            assert_replica_catches_up(replica, &options);
        } else {
            change(&choice);
        }
        size_t rows = compare(&choice);
        ck_assert(!policy.max_rows || rows <= policy.max_rows);
    }
    assert_replica_catches_up(replica, &options);
    paramd_replica_close(replica);
}

START_TEST(it_agrees_with_a_dictionary_through_evictions_saves_restores_and_restarts)
{
    policy = policies[_i];
    seed = (uint64_t)_i + 1;
    const int64_t special[] = {0, -1, INT64_MIN, INT64_MAX};
    for (size_t i = 0; i < KEYS; i++)
        keys[i] = i < COUNT(special) ? special[i] : (int64_t)(i % 2 ? random_bits(&seed) : i << 55);
    char recipe[RECIPE_MAX_TEXT];
    snprintf(recipe, sizeof recipe,
             "momentum lr=1 momentum=0.5 admit_after=%u idle_steps=%u max_rows=%u when_full=%s",
             policy.admit_after, policy.idle_steps, policy.max_rows,
             policy.max_rows ? "evict" : "refuse");
    start_saving(2, "data", NULL);
    x = create_with(
        recipe, KEYED("x", 1, .dtype = PARAMD_FLOAT64, .init = {PARAMD_INIT_UNIFORM, .high = 1}));
    double *values = peek(x, paramd_ids64(keys, KEYS));
    memcpy(initial, values, sizeof initial);
    free(values);
    save();
    live(TURNS);
    change_shards(_i % 2 ? 1 : 3);
    live(TURNS / 4);
    stop();
}
END_TEST

START_TEST(a_warm_start_assigns_the_saved_keys_and_leaves_the_rest)
{
    start_saving(2, "data", NULL);
    x = create_with("momentum lr=1 momentum=0.5", KEYED("x", 1, .seed = 1));
    push(x, IDS(1, 2), VALUES(1, 2));
    save();
    push(x, IDS(1, 3), VALUES(1, 3));
    assert_ok(paramd_delete(client, x, IDS(2), &last_error));
    struct paramd_checkpoint_options weights = {.weights_only = true};
    assert_ok(paramd_restore(client, "latest", &weights, &last_error));
    assert_pulled(peek(x, IDS(1, 2, 3)), VALUES(-1, -2, -3), 3, 0);
    assert_pulled(pull(x, IDS(1, 2, 3), "a"), VALUES(1.5, 0, 3), 3, 0);
    drop("x");
    assert_ok(paramd_restore(client, "latest", &weights, &last_error));
    assert_pulled(peek(x, IDS(1, 2, 3)), VALUES(-1, -2, 0), 3, 0);
    assert_pulled(pull(x, IDS(1, 2), "a"), VALUES(0, 0), 2, 0);
    stop();
}
END_TEST

START_TEST(a_restore_that_would_not_fit_changes_nothing)
{
    start_saving(2, "data", NULL);
    x = create_with("sgd lr=1", KEYED("x", 64, .seed = 1));
    push_all(x, keys_from(0, 40000), 1);
    save();
    stop();
    run_shell("mkdir -p small/checkpoints && mv data/checkpoints/latest .");
    start_saving(1, "small", (const char *[]){"--memory-limit", "8M", NULL});
    x = create_with("sgd lr=1", KEYED("x", 64, .seed = 1));
    push_all(x, IDS(5), 7);
    run_shell("mv latest small/checkpoints");
    assert_fails(paramd_restore(client, "latest", NULL, &last_error), PARAMD_EXHAUSTED,
                 "memory-limit");
    assert_close(peek_one(x, 5), -7, 0);
    stop();
}
END_TEST

static void copy_fixture(void)
{
    char line[1024];
    snprintf(line, sizeof line,
             "mkdir -p data/checkpoints && cp -r '%s' data/checkpoints/v1 && chmod -R u+w data",
             relocated(SOURCE("tests/data/checkpoint-v1-keyed")));
    run_shell(line);
}

START_TEST(promise_6_damage_to_any_byte_of_keys_is_refused)
{
    copy_fixture();
    start_saving(1, "data", NULL);
    glob_t files;
    ck_assert_int_eq(glob("data/checkpoints/v1/*.safetensors", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        int file = open(files.gl_pathv[i], O_RDWR);
        uint64_t head;
        ck_assert_int_eq(read(file, &head, sizeof head), sizeof head);
        uint8_t byte;
        for (off_t at = (off_t)(sizeof head + head); pread(file, &byte, 1, at) == 1; at++) {
            ck_assert_int_eq(pwrite(file, &(uint8_t){byte ^ 1}, 1, at), 1);
            assert_fails(paramd_verify(client, "v1", NULL, &last_error), PARAMD_DAMAGED,
                         "checksum");
            ck_assert_int_eq(pwrite(file, &byte, 1, at), 1);
        }
        close(file);
    }
    globfree(&files);
    assert_ok(paramd_verify(client, "v1", NULL, &last_error));
    stop();
}
END_TEST

/*
 * Every later paramd must restore this, so never save it again. On two shards, with "momentum lr=1
 * momentum=0.5 admit_after=2 idle_steps=3", gradients of 1 went to the first three keys twice, and
 * then to the first and the fourth.
 */
START_TEST(a_version_1_checkpoint_of_keys_restores_on_any_number_of_shards)
{
    copy_fixture();
    start_saving((size_t)_i, "data", NULL);
    assert_ok(paramd_open(client, "users", &x, &last_error));
    struct paramd_rows all = IDS(INT64_MIN, -1, INT64_MAX, 7);
    assert_pulled(peek(x, all), VALUES(7.5, 9, 9, 10), 4, 0);
    push_all(x, IDS(7, INT64_MIN), 1);
    assert_pulled(peek(x, all), VALUES(5.75, 9, 9, 9), 4, 0);
    push_all(x, IDS(7), 1);
    assert_pulled(peek(x, all), VALUES(5.75, 10, 10, 7.5), 4, 0);
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    add_saving_fixture(tests);
    tcase_add_loop_test(tests,
                        it_agrees_with_a_dictionary_through_evictions_saves_restores_and_restarts,
                        0, COUNT(policies));
    tcase_add_test(tests, a_warm_start_assigns_the_saved_keys_and_leaves_the_rest);
    tcase_add_test(tests, promise_6_damage_to_any_byte_of_keys_is_refused);
    tcase_add_test(tests, a_restore_that_would_not_fit_changes_nothing);
    tcase_add_loop_test(tests, a_version_1_checkpoint_of_keys_restores_on_any_number_of_shards, 1,
                        4);
}
