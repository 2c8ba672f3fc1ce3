/* Saving and restoring a running cluster. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/threads.h"
#include "tests/system/saving_fixture.h"

static void save(const char *name)
{
    assert_ok(paramd_save(client, name, NULL, &last_error));
}

#define CHOOSING(...) (&(struct paramd_checkpoint_options){__VA_ARGS__})

static enum paramd_code restore(const char *name, const struct paramd_checkpoint_options *options)
{
    return paramd_restore(client, name, options, &last_error);
}

static paramd_variable *open_variable(const char *name)
{
    paramd_variable *variable;
    assert_ok(paramd_open(client, name, &variable, &last_error));
    return variable;
}

/* Between them, every kind of array and of progress. */
static const struct {
    const char *name, *optimizer;
    enum paramd_dtype dtype;
    int64_t rows;
    enum paramd_layout layout;
} model[] = {
    {"adam", "adam schedule=cosine schedule_steps=3000", PARAMD_FLOAT32, 301, PARAMD_LAYOUT_SPREAD},
    {"sign/é \"x\"", "add_sign average=0.9 noise=0.01", PARAMD_FLOAT64, 77, PARAMD_LAYOUT_SPREAD},
    {"half", "rowwise_adagrad save_step=1", PARAMD_BFLOAT16, 501, PARAMD_LAYOUT_SPREAD},
    {"carried", "nesterov lr=0.01 momentum_warmup=0.5", PARAMD_FLOAT16, 9},
    {"two rows", "ftrl", PARAMD_FLOAT32, 2, PARAMD_LAYOUT_SPREAD},
    {"two widths", "partial_rowwise_adam", PARAMD_FLOAT32, 11, PARAMD_LAYOUT_SPREAD},
    {"warming", "nadam beta1=0.999 momentum_decay=100", PARAMD_FLOAT64, 11, PARAMD_LAYOUT_SPREAD},
};
enum { WIDTH = 3, MODEL_VARIABLES = COUNT(model) };

static void create_model(void)
{
    for (size_t i = 0; i < MODEL_VARIABLES; i++)
        create_with(model[i].optimizer,
                    DEFINITION(model[i].name, model[i].dtype, SHAPE(model[i].rows, WIDTH),
                               {PARAMD_INIT_NORMAL, .stddev = 1}, UINT64_MAX - i,
                               .layout = model[i].layout));
    create(DEFINITION("scalar", .init.value = 7));
    create(DEFINITION("empty", SHAPE(0, 4)));
}

static void train(paramd_variable *const *variables, uint64_t first, uint64_t end)
{
    for (uint64_t step = first; step < end; step++) {
        uint64_t seed = step;
        int64_t ids[MODEL_VARIABLES][4];
        float gradient[4 * WIDTH];
        uint16_t halves[4 * WIDTH];
        for (size_t i = 0; i < COUNT(gradient); i++)
            gradient[i] = (float)random_signed(&seed);
        paramd_convert(gradient, PARAMD_FLOAT32, halves, PARAMD_BFLOAT16, COUNT(halves));
        struct paramd_push_item pushes[MODEL_VARIABLES];
        for (size_t v = 0; v < MODEL_VARIABLES; v++) {
            for (size_t i = 0; i < 4; i++)
                ids[v][i] = (int64_t)(random_bits(&seed) % (uint64_t)model[v].rows);
            pushes[v] = (struct paramd_push_item){variables[v], paramd_ids64(ids[v], 4), halves,
                                                  COUNT(halves), PARAMD_BFLOAT16};
        }
        struct paramd_write_item rounded = {variables[2], paramd_ids64(ids[2], 4), gradient,
                                            COUNT(gradient), .kind = PARAMD_ADD};
        assert_ok(paramd_run(client, &(struct paramd_batch){pushes, MODEL_VARIABLES, &rounded, 1},
                             &last_error));
    }
}

static void open_model(paramd_variable **variables)
{
    for (size_t i = 0; i < MODEL_VARIABLES; i++)
        variables[i] = open_variable(model[i].name);
}

/* After how many steps it is saved, and on how many shards it is restored; 0 for the same cluster.
 */
static const struct {
    uint64_t steps;
    size_t shards;
} resumptions[] = {{5, 0}, {5, 1}, {5, 2}, {5, 5}, {2000, 2}};

START_TEST(promise_6_training_goes_on_bit_for_bit_on_any_number_of_shards)
{
    uint64_t steps = resumptions[_i].steps;
    paramd_variable *variables[MODEL_VARIABLES];
    start_saving(3, "old", NULL);
    create_model();
    open_model(variables);
    train(variables, 0, steps);
    assert_ok(try_set(model[1].name, "beta=0.5 lr=0.03"));
    save("epoch 1");
    train(variables, steps, steps + 20);
    double *expected[MODEL_VARIABLES];
    for (size_t i = 0; i < MODEL_VARIABLES; i++)
        expected[i] = pull(variables[i], ALL_ROWS, NULL);
    double *average = pull(variables[1], ALL_ROWS, "average");

    if (resumptions[_i].shards) {
        stop();
        start_saving(resumptions[_i].shards, "new", NULL);
        run_shell("cp -r 'old/checkpoints/epoch 1' new/checkpoints");
    } else {
        drop("adam");
    }
    create(DEFINITION("later"));
    assert_ok(restore("epoch 1", NULL));
    if (resumptions[_i].shards)
        open_model(variables);
    ck_assert_uint_eq(step_of("adam"), steps);
    train(variables, steps, steps + 20);
    for (size_t i = 0; i < MODEL_VARIABLES; i++) {
        assert_same_values(variables[i], NULL, expected[i]);
        free(expected[i]);
    }
    assert_same_values(variables[1], "average", average);
    free(average);
    assert_same_values(open_variable("scalar"), NULL, VALUES(7));
    assert_fails(paramd_drop(client, "later", &last_error), PARAMD_NOT_FOUND, "later");
    create_model(); /* the definitions are still the original ones */
    stop();
}
END_TEST

enum { BUSY_ROWS = 600, BUSY_WIDTH = 1000, SAVES = 4 };
static paramd_variable *busy;
static atomic_uint acknowledged, acknowledged_before[SAVES];
static atomic_bool saves_are_over;

static void push_or_save(size_t role)
{
    static float ones[BUSY_ROWS * BUSY_WIDTH];
    for (size_t i = 0; role && i < COUNT(ones); i++)
        ones[i] = 1;
    struct paramd_push_item item = {busy, ALL_ROWS, ones, COUNT(ones)};
    for (; role && !saves_are_over; acknowledged++)
        assert_ok(paramd_push(client, &item, 1, &last_error));
    if (role)
        return;
    paramd_client *saver = cluster_connect(&cluster, NULL);
    for (size_t i = 0; i < SAVES; i++) {
        while (acknowledged <= i)
            usleep(1000);
        acknowledged_before[i] = acknowledged;
        assert_ok(paramd_save(saver, (char[]){(char)('a' + i), 0}, NULL, &last_error));
    }
    paramd_close(saver);
    saves_are_over = true;
}

/* Each push adds 1 to adagrad's accumulator, and a step that depends on it to the weight. */
START_TEST(a_save_under_load_has_whole_rows_and_every_earlier_push)
{
    start_saving(2, "data", (const char *[]){"--threads=2", NULL});
    busy = create_with(
        "adagrad lr=1 initial_accumulator=0",
        DEFINITION("x", SHAPE(BUSY_ROWS, BUSY_WIDTH), .locking = (enum paramd_locking)_i));
    run_threads(2, push_or_save);
    float *weight_after = calloc(acknowledged + 1, sizeof *weight_after);
    for (size_t n = 1; n <= acknowledged; n++)
        weight_after[n] = weight_after[n - 1] - 1 / sqrtf((float)n);
    for (size_t i = 0; i < SAVES; i++) {
        assert_ok(restore((char[]){(char)('a' + i), 0}, NULL));
        double *weights = pull(busy, ALL_ROWS, NULL);
        double *counts = pull(busy, ALL_ROWS, "a");
        size_t bad = 0;
        double steps = (double)step_of("x");
        for (size_t at = 0; at < BUSY_ROWS * BUSY_WIDTH; at++)
            bad += counts[at] != counts[at - at % BUSY_WIDTH] ||
                   counts[at] < acknowledged_before[i] || counts[at] > steps ||
                   weights[at] != weight_after[(size_t)counts[at]];
        ck_assert_uint_eq(bad, 0);
        free(weights);
        free(counts);
    }
    free(weight_after);
    stop();
}
END_TEST

static paramd_variable *create_counter(const char *name, enum paramd_layout layout)
{
    return create_with("momentum lr=1 momentum=0", DEFINITION(name, SHAPE(1000), .layout = layout));
}

static void count_up(const paramd_variable *counter)
{
    double minus_ones[1000];
    for (size_t i = 0; i < COUNT(minus_ones); i++)
        minus_ones[i] = -1;
    push(counter, ALL_ROWS, minus_ones);
}

static void assert_count(const paramd_variable *counter, const char *slot, double count)
{
    double expected[1000];
    for (size_t i = 0; i < COUNT(expected); i++)
        expected[i] = count;
    assert_same_values(counter, slot, expected);
}

START_TEST(other_clients_learn_of_a_restore_once)
{
    start_saving(3, "data", NULL);
    paramd_variable *x = create_counter("x", PARAMD_LAYOUT_SPREAD);
    save("zero");
    count_up(x);
    paramd_client *other = cluster_connect(&cluster, NULL);
    assert_ok(paramd_restore(other, NULL, NULL, &last_error));
    paramd_close(other);

    /* The pull reaches one shard, and the others must not report the same restore later. */
    struct paramd_push_item push = {x, IDS(0), &(float){5}, 1};
    struct paramd_pull_item pull = {x, IDS(0), &(float){0}, 1};
    assert_fails(_i ? paramd_push(client, &push, 1, &last_error)
                    : paramd_pull(client, &pull, 1, &last_error),
                 PARAMD_STATE_LOST, "restored from checkpoint 'zero'");
    count_up(x);
    assert_count(x, NULL, 1);
    ck_assert_uint_eq(step_of("x"), 1);
    stop();
}
END_TEST

START_TEST(a_warm_start_leaves_the_rest_alone)
{
    start_saving(3, "data", NULL);
    paramd_variable *a = create_counter("a", PARAMD_LAYOUT_SPREAD);
    paramd_variable *b = create_counter("b", PARAMD_LAYOUT_SPREAD);
    count_up(create_counter("c", PARAMD_LAYOUT_SPREAD));
    count_up(a);
    count_up(b);
    save("one");
    count_up(a);
    count_up(b);
    paramd_variable *later = create_counter("later", PARAMD_LAYOUT_AUTO);
    assert_ok(restore("one", CHOOSING((const char *[]){"a"}, 1)));
    assert_count(a, NULL, 1);
    assert_count(b, NULL, 2);
    ck_assert_uint_eq(step_of("a"), 1);

    drop("a");
    drop("c");
    a = create_with("adagrad initial_accumulator=3", DEFINITION("a", SHAPE(1000)));
    assert_ok(restore("one", CHOOSING(.weights_only = true)));
    assert_count(a, NULL, 1);
    assert_count(a, "a", 3);
    assert_count(b, NULL, 1);
    ck_assert_uint_eq(step_of("b"), 2);
    assert_count(open_variable("c"), NULL, 1);
    assert_count(open_variable("c"), "a", 0);
    ck_assert_uint_eq(step_of("c"), 0);
    assert_count(later, NULL, 0);

    count_up(b);
    drop("a");
    create(DEFINITION("a", SHAPE(999)));
    assert_fails(restore("one", CHOOSING(.weights_only = true)), PARAMD_CONFLICT,
                 "another dtype or shape");
    assert_fails(restore("one", CHOOSING((const char *[]){"b", "z"}, 2)), PARAMD_NOT_FOUND,
                 "no variable 'z'");
    assert_count(b, NULL, 2);
    stop();
}
END_TEST

START_TEST(separate_disks_restore_in_place_and_name_what_another_layout_lacks)
{
    start_saving(3, "disk-", NULL);
    paramd_variable *x = create_counter("x", PARAMD_LAYOUT_SPREAD);
    save("x");
    count_up(x);
    save("x");
    run_shell("for disk in disk-*; do test $(ls $disk/checkpoints/x | wc -l) = 2; done");
    count_up(x);
    assert_ok(paramd_verify(client, "x", NULL, &last_error));
    assert_ok(restore("x", NULL));
    assert_count(x, NULL, 1);
    stop();

    start_saving(1, "new", NULL);
    x = create_counter("x", PARAMD_LAYOUT_SPREAD);
    run_shell("cp -r disk-1/checkpoints/x new/checkpoints");
    assert_fails(restore("x", NULL), PARAMD_DAMAGED, "lacks shard-0-");
    assert_contains(last_error.message, ", shard-2-");
    ck_assert_int_eq(last_error.outcome, PARAMD_NOT_APPLIED);
    assert_count(x, NULL, 0);
    run_shell("cp disk-*/checkpoints/x/*.safetensors new/checkpoints/x");
    assert_ok(restore("x", NULL));
    assert_count(x, NULL, 1);
    stop();
}
END_TEST

START_TEST(what_does_not_fit_changes_nothing)
{
    start_saving(2, "big", NULL);
    create(DEFINITION("x", SHAPE(1 << 20)));
    save("x");
    stop();
    start_saving(2, "small", (const char *[]){"--memory-limit=1M", NULL});
    paramd_variable *kept = create_counter("x", PARAMD_LAYOUT_SPREAD);
    run_shell("cp -r big/checkpoints/x small/checkpoints");
    assert_fails(restore("x", NULL), PARAMD_EXHAUSTED, "memory-limit leaves");
    assert_ok(paramd_verify(client, "x", NULL, &last_error));
    count_up(kept);
    stop();
}
END_TEST

/* Once every byte has been read, the first pass is over. */
static void cut_a_file_once_verified(void *bytes, const char *phase, uint64_t done, uint64_t total)
{
    if (strcmp(phase, "verifying") == 0 && done == total && total == *(uint64_t *)bytes)
        run_shell("truncate -s -100 data/checkpoints/bad/shard-1-*");
}

START_TEST(after_a_failed_load_requests_are_refused_until_a_restore_succeeds)
{
    start_saving(2, "data", NULL);
    paramd_variable *x = create_counter("x", PARAMD_LAYOUT_SPREAD);
    count_up(x);
    save("good");
    save("bad");
    uint64_t bytes = 2 * 1000 * sizeof(float);
    assert_fails(restore("bad", CHOOSING(.progress = cut_a_file_once_verified, &bytes)),
                 PARAMD_DAMAGED, "cut short");
    ck_assert_int_eq(last_error.outcome, PARAMD_PARTLY_APPLIED);
    struct paramd_pull_item item = {x, ALL_ROWS, (float[1000]){0}, 1000};
    assert_fails(paramd_pull(client, &item, 1, &last_error), PARAMD_UNAVAILABLE, "restore");
    struct paramd_cluster_status *status;
    assert_ok(paramd_status(client, &status, &last_error));
    ck_assert_int_eq(status->shards[1]->code, PARAMD_UNAVAILABLE);
    paramd_free(status);
    assert_fails(paramd_save(client, "good", NULL, &last_error), PARAMD_UNAVAILABLE, "restore");
    assert_fails(restore("good", CHOOSING(.weights_only = true)), PARAMD_UNAVAILABLE,
                 "did not finish");
    assert_ok(restore("good", NULL));
    assert_count(x, NULL, 1);
    stop();
}
END_TEST

static atomic_bool has_pushed_meanwhile;
static pthread_t pusher;

static void *wait_for_the_push(void *ticket)
{
    assert_fails(paramd_wait(ticket, &last_error), PARAMD_STATE_LOST, "restored from");
    return NULL;
}

/* It starts the push itself, so that the restore cannot end first. */
static void push_while_loading(void *counter, const char *phase, uint64_t done, uint64_t total)
{
    if (strcmp(phase, "loading") != 0 || !total || done != total ||
        atomic_exchange(&has_pushed_meanwhile, true))
        return;
    static const int64_t id = 0;
    static const float gradient = 5;
    struct paramd_push_item item = {counter, paramd_ids64(&id, 1), &gradient, 1};
    paramd_ticket *ticket;
    assert_ok(paramd_start(client, &(struct paramd_batch){&item, 1}, &ticket, &last_error));
    ck_assert_int_eq(pthread_create(&pusher, NULL, wait_for_the_push, ticket), 0);
    usleep(400000); /* for it to reach the shard; if it comes later, it is told all the same */
}

/* In the second case it is the restoring client's own call, which must not hold the restore up. */
START_TEST(a_call_during_a_restore_waits_and_is_told_of_it)
{
    start_saving(1, "data", NULL);
    paramd_variable *x = create_counter("x", PARAMD_LAYOUT_SPREAD);
    save("zero");
    paramd_client *restorer = _i ? client : cluster_connect(&cluster, NULL);
    assert_ok(
        paramd_restore(restorer, "zero", CHOOSING(.progress = push_while_loading, x), &last_error));
    pthread_join(pusher, NULL);
    assert_count(x, NULL, 0);
    if (!_i)
        paramd_close(restorer);
    stop();
}
END_TEST

START_TEST(only_a_whole_restore_makes_up_for_a_crash)
{
    start_saving(2, "data", NULL);
    paramd_variable *x = create_counter("x", PARAMD_LAYOUT_SPREAD);
    save("zero");
    for (int whole = 0; whole < 2; whole++) {
        cluster_kill_shard(&cluster, 1);
        start_saving_shard(1);
        if (!whole)
            assert_fails(restore("zero", CHOOSING(.weights_only = true)), PARAMD_STATE_LOST,
                         "restarted");
        assert_ok(restore("zero", CHOOSING(.weights_only = !whole)));
        assert_count(x, NULL, 0);
    }
    stop();
}
END_TEST

/* Each shard is the only one to have the rows of some of them. */
START_TEST(a_shard_that_has_lost_its_variables_fails_every_save)
{
    start_saving(3, "disk-", NULL);
    for (char name[] = "a"; name[0] <= 'p'; name[0]++)
        create_counter(name, PARAMD_LAYOUT_WHOLE);
    cluster_kill_shard(&cluster, (size_t)_i);
    start_saving_shard((size_t)_i);
    assert_fails(paramd_save(client, "x", NULL, &last_error), PARAMD_STATE_LOST, "restarted");
    assert_fails(paramd_save(client, "x", NULL, &last_error), PARAMD_ABORTED, "lacks variable");
    assert_fails(restore("x", NULL), PARAMD_NOT_FOUND, "never finished");
    stop();
}
END_TEST

START_TEST(a_name_cannot_leave_the_data_directory)
{
    start_saving(1, "data", NULL);
    const char *names[] = {"../x", "/x", "..", ".", "a/b", ".hidden"};
    for (size_t i = 0; i < COUNT(names); i++) {
        assert_fails(paramd_save(client, names[i], NULL, &last_error), PARAMD_INVALID,
                     "cannot contain '/'");
        assert_fails(restore(names[i], NULL), PARAMD_INVALID, "cannot contain '/'");
    }
    assert_fails(paramd_save(client, "", NULL, &last_error), PARAMD_INVALID, "1 to");
    assert_fails(paramd_save(client, "a\n", NULL, &last_error), PARAMD_INVALID,
                 "control character");
    assert_fails(restore("absent", NULL), PARAMD_NOT_FOUND, "checkpoint 'absent'");
    assert_fails(restore(NULL, NULL), PARAMD_NOT_FOUND, "there is no checkpoint");
    run_shell("test \"$(find . -type f ! -name identity.json)\" = ./data/shard-0/lock");
    stop();
    start(1, NULL);
    assert_fails(paramd_save(client, "x", NULL, &last_error), PARAMD_UNSUPPORTED,
                 "without a data-dir");
    stop();
}
END_TEST

static void save_from_own_client(size_t index)
{
    paramd_client *own = cluster_connect(&cluster, NULL);
    assert_ok(paramd_save(own, index % 2 ? "odd" : "even", NULL, &last_error));
    paramd_close(own);
}

START_TEST(saves_at_the_same_time_take_turns)
{
    start_saving(3, "data", NULL);
    count_up(create_counter("x", PARAMD_LAYOUT_SPREAD));
    run_threads(6, save_from_own_client);
    assert_ok(paramd_verify(client, "odd", NULL, &last_error));
    assert_ok(paramd_verify(client, "even", NULL, &last_error));
    run_shell("test $(find data/checkpoints -type f | wc -l) = 8");
    stop();
}
END_TEST

/* The name would be code if a shell read it. */
START_TEST(timed_saves_keep_the_newest_and_every_named_one)
{
    start_saving(
        2, _i ? "disk-" : "disk-0",
        (const char *[]){"--save-every=0.1s", "--keep=2",
                         "--after-save=test -f \"$PARAMD_CHECKPOINT_DIR/manifest.json\" && "
                         "echo \"$PARAMD_CHECKPOINT\" >>saved-$PARAMD_SHARD",
                         NULL});
    count_up(create_counter("x", PARAMD_LAYOUT_SPREAD));
    save("$(exit 1); 'named'");
    run_shell("until test $(grep -sxF -A 5 \"\\$(exit 1); 'named'\" saved-1 | wc -l) = 6; "
              "do sleep 0.05; done");
    drop("x"); /* an empty cluster is not saved, so this stops the timer */
    struct paramd_checkpoint_listing *listing = NULL;
    do {
        paramd_free(listing);
        assert_ok(paramd_verify(client, NULL, NULL, &last_error));
        assert_ok(paramd_checkpoints(client, &listing, &last_error));
    } while (listing->count > 3);
    ck_assert_uint_eq(listing->count, 3);
    ck_assert_str_eq(listing->checkpoints[0]->name, "$(exit 1); 'named'");
    ck_assert(!listing->checkpoints[0]->timed && listing->checkpoints[1]->timed);
    ck_assert(listing->checkpoints[1]->time < listing->checkpoints[2]->time);
    ck_assert_uint_eq(listing->checkpoints[0]->variables, 1);
    ck_assert_uint_eq(listing->checkpoints[0]->shard_count, 2);
    paramd_free(listing);
    run_shell("cd disk-0/checkpoints; cp -r $(ls -d auto-* | tail -n 1) best");
    assert_ok(paramd_checkpoints(client, &listing, &last_error));
    for (size_t i = 0; i < listing->count; i++)
        ck_assert(listing->checkpoints[i]->timed == (listing->checkpoints[i]->name[0] == 'a'));
    paramd_free(listing);
    stop();
    run_shell("test $(find disk-*/checkpoints -name 'shard-1-*.safetensors' | wc -l) -le 5");
}
END_TEST

void add_tests(TCase *tests)
{
    add_saving_fixture(tests);
    tcase_add_loop_test(tests, promise_6_training_goes_on_bit_for_bit_on_any_number_of_shards, 0,
                        COUNT(resumptions));
    tcase_add_loop_test(tests, a_save_under_load_has_whole_rows_and_every_earlier_push, 0, 3);
    tcase_add_loop_test(tests, other_clients_learn_of_a_restore_once, 0, 2);
    tcase_add_test(tests, a_warm_start_leaves_the_rest_alone);
    tcase_add_test(tests, separate_disks_restore_in_place_and_name_what_another_layout_lacks);
    tcase_add_test(tests, what_does_not_fit_changes_nothing);
    tcase_add_test(tests, after_a_failed_load_requests_are_refused_until_a_restore_succeeds);
    tcase_add_loop_test(tests, a_call_during_a_restore_waits_and_is_told_of_it, 0, 2);
    tcase_add_test(tests, only_a_whole_restore_makes_up_for_a_crash);
    tcase_add_loop_test(tests, a_shard_that_has_lost_its_variables_fails_every_save, 0, 3);
    tcase_add_test(tests, a_name_cannot_leave_the_data_directory);
    tcase_add_test(tests, saves_at_the_same_time_take_turns);
    tcase_add_loop_test(tests, timed_saves_keep_the_newest_and_every_named_one, 0, 2);
}
