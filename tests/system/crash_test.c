/* Scenario D4: kill -9 at seeded moments, while one client pushes and another saves and saves. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/support/fixture.h"
#include "tests/support/scratch.h"

enum {
    SHARDS = 2,
    KILLS = 25, /* with a shared directory, and again with separate ones */
    ROWS = 1024,
    WIDTH = 256,
    PUSHED_ROWS = 64,
    STAMP_ROWS = 16
};

static char *directories[SHARDS];
static paramd_variable *table;
static paramd_variable *stamp; /* on every shard: the number of the save */
static double last_begun, last_acknowledged;
static atomic_bool pushing, saving, killed;

static void start_shard(size_t shard, bool separate)
{
    cluster.flags[0] = "--data-dir";
    cluster.flags[1] = directories[separate ? shard : 0];
    cluster_start_shard(&cluster, shard);
}

static bool has_lost_state(enum paramd_code code)
{
    ck_assert_msg(code == PARAMD_OK || code == PARAMD_STATE_LOST, "%s", last_error.message);
    return code == PARAMD_STATE_LOST;
}

/* Gradients of 1, for rows that differ. */
static void *push_until_killed(void *seed)
{
    static float ones[PUSHED_ROWS * WIDTH];
    for (size_t i = 0; i < COUNT(ones); i++)
        ones[i] = 1;
    paramd_client *pusher = cluster_connect(&cluster, NULL);
    paramd_variable *variable;
    bool lost = has_lost_state(paramd_open(pusher, "table", &variable, &last_error));
    for (uint64_t state = *(uint64_t *)seed; !lost && !killed;) {
        int64_t ids[PUSHED_ROWS];
        for (size_t i = 0, band = ROWS / PUSHED_ROWS; i < PUSHED_ROWS; i++)
            ids[i] = (int64_t)(i * band + random_bits(&state) % band);
        struct paramd_push_item item = {variable, paramd_ids64(ids, PUSHED_ROWS), ones,
                                        COUNT(ones)};
        lost = has_lost_state(paramd_push(pusher, &item, 1, &last_error));
        pushing = true;
    }
    paramd_close(pusher);
    return NULL;
}

static bool save_next(void)
{
    float numbers[STAMP_ROWS];
    last_begun++;
    for (size_t row = 0; row < STAMP_ROWS; row++)
        numbers[row] = (float)last_begun;
    struct paramd_write_item item = {stamp, ALL_ROWS, numbers, STAMP_ROWS};
    if (has_lost_state(paramd_write(client, &item, 1, &last_error)))
        return false;
    saving = true;
    enum paramd_code code = paramd_save(client, "latest", NULL, &last_error);
    saving = false;
    if (code == PARAMD_OK)
        last_acknowledged = last_begun;
    return code != PARAMD_ABORTED && !has_lost_state(code);
}

static void *save_until_killed(void *unused)
{
    while (!killed && save_next()) {
    }
    return unused;
}

/* Each push adds 1 to adagrad's a, which starts at 1, and then takes 1/sqrt(a) off the weight. */
static double weight_beside(double a)
{
    float weight = 0;
    for (int sum = 2; sum <= a; sum++)
        weight -= 1 / sqrtf((float)sum);
    return weight;
}

static void assert_rows_agree_with_slots(void)
{
    double *weights = pull(table, ALL_ROWS, NULL);
    double *slots = pull(table, ALL_ROWS, "a");
    for (size_t row = 0; row < ROWS; row++) {
        double a = slots[row * WIDTH];
        double weight = weight_beside(a);
        for (size_t i = row * WIDTH; i < (row + 1) * WIDTH; i++)
            if (slots[i] != a || !(fabs(weights[i] - weight) < 0.25 / sqrt(a)))
                ck_abort_msg("row %zu has %g beside an a of %g", row, weights[i], slots[i]);
    }
    free(weights);
    free(slots);
}

static void assert_one_whole_save(void)
{
    double *numbers = pull(stamp, ALL_ROWS, NULL);
    ck_assert_msg(numbers[0] == last_acknowledged || numbers[0] == last_begun,
                  "it is save %g, after %g was acknowledged", numbers[0], last_acknowledged);
    for (size_t row = 0; row < STAMP_ROWS; row++)
        assert_close(numbers[row], numbers[0], 0);
    last_acknowledged = numbers[0];
    free(numbers);
}

static void kill_during_save(uint64_t *seed, double save_seconds, bool separate)
{
    pthread_t pusher, saver;
    uint64_t pusher_seed = random_bits(seed);
    killed = pushing = false;
    pthread_create(&pusher, NULL, push_until_killed, &pusher_seed);
    while (!pushing)
        usleep(100);
    pthread_create(&saver, NULL, save_until_killed, NULL);
    usleep((useconds_t)((1 + random_signed(seed)) * save_seconds * 1e6));
    while (!saving)
        usleep(100);
    size_t victim = random_bits(seed) % SHARDS;
    cluster_kill_shard(&cluster, victim);
    killed = true;
    start_shard(victim, separate);
    pthread_join(saver, NULL);
    pthread_join(pusher, NULL);
}

START_TEST(a_shard_that_is_killed_during_a_save_comes_back_and_the_checkpoint_is_whole)
{
    bool separate = _i;
    cluster_plan(&cluster, SHARDS, NULL);
    for (size_t shard = 0; shard < SHARDS; shard++) {
        directories[shard] = scratch_make(NULL);
        start_shard(shard, separate);
    }
    client = cluster_connect(&cluster, NULL);
    table = create(DEFINITION("table", SHAPE(ROWS, WIDTH), .rule = "adagrad",
                              OPTIONS({"lr", 1}, {"initial_accumulator", 1})));
    stamp = create(DEFINITION("stamp", SHAPE(STAMP_ROWS), .layout = PARAMD_LAYOUT_SPREAD));
    double start = clock_now();
    ck_assert(save_next());
    double save_seconds = clock_now() - start;

    uint64_t seed = 1 + separate;
    for (size_t kills = 0; kills < KILLS; kills++) {
        kill_during_save(&seed, save_seconds, separate);
        assert_ok(paramd_restore(client, "latest", NULL, &last_error));
        assert_one_whole_save();
        assert_rows_agree_with_slots();
    }
    ck_assert_uint_gt(step_of("table"), 0);
    stop();
    for (size_t shard = 0; shard < SHARDS; shard++)
        scratch_remove(directories[shard]);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(
        tests, a_shard_that_is_killed_during_a_save_comes_back_and_the_checkpoint_is_whole, 0, 2);
}
