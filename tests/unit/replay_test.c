/* Every change of a shard's state is in a record: a mirror that gets only those never differs. */
#include <glob.h>

#include "server/replication/format.h"
#include "server/shard/moves.h"
#include "server/shard/restore.h"
#include "server/shard/sync.h"
#include "tests/fuzz/digest.h"
#include "tests/fuzz/mirror.h"
#include "tests/fuzz/player.h"
#include "tests/support/local_move.h"
#include "tests/support/suite.h"

enum { MEMORY_LIMIT_BYTES = 64 << 20, GROUP_TICKS = 100, TICK_MS = 500 };

static struct player player;

static void pause_for(uint32_t milliseconds)
{
    player_prepare(&player, &(Fuzz__Step){.pause_ms = milliseconds});
    ck_assert(mirror_agrees());
}

/* What no request brings about: its stream closes, leases and rows grow old, and serials come back.
 */
static void let_time_pass(void)
{
    player_prepare(&player, &(Fuzz__Step){.hangs_up = true});
    for (int tick = 0; tick < GROUP_TICKS; tick++)
        pause_for(TICK_MS);
    pause_for(3 * LIMIT_GROUP_SECONDS * 1000);
    struct arena arena = {0};
    ck_assert(shard_apply_step(player.shard, &(struct step_decision){UINT64_MAX},
                               &(struct origin){0}, &arena, &player.error));

    size_t count = player.shard->store.variable_count;
    int64_t *serials = arena_array(&arena, count, sizeof *serials);
    for (size_t i = 0; i < count; i++)
        serials[i] = 100 - (int64_t)i;
    ck_assert(shard_adopt_serials(player.shard, serials, 100, &player.error));
    arena_free(&arena);
    ck_assert(mirror_agrees());
}

static bool is_restoring(void)
{
    return player.shard->gate.state == GATE_LOADING || player.shard->store.jobs.closed;
}

static void assert_mirror_agrees(void)
{
    ck_assert(mirror_agrees());
}

/* Half of the partitions go to another shard, and come back. Each way is first tried and undone. */
static void move_out_and_back(const char *path)
{
    struct store *store = &player.shard->store;
    uint64_t catalog, before = digest_of_variables(store);
    if (store->config.map.shard_count > 1 ||
        !shard_check_can_switch(player.shard, &catalog, &player.error))
        return;
    struct store_config config = store->config;
    config.shard = 1;
    struct shard *other = shard_new(&config, 1);
    for (int move = 0; move < 4; move++)
        local_move(player.shard, other, move % 2, assert_mirror_agrees);
    ck_assert_msg(digest_of_variables(store) == before, "%s: the moves have changed it", path);
    shard_free(other);
}

static void replay(const char *path, bool refills)
{
    Fuzz__Script *script = script_read(path);
    player_start(&player, script, MEMORY_LIMIT_BYTES);
    mirror_start(player.shard);
    for (size_t i = 0; i < script->n_steps; i++) {
        ck_assert_msg(player_play(&player, script->steps[i]) != script->steps[i]->refused,
                      "%s, step %zu: %s", path, i + 1, player.error.message);
        ck_assert_msg(mirror_agrees(), "%s: the mirror differs after step %zu", path, i + 1);
        if (refills && !is_restoring()) {
            mirror_refill();
            ck_assert_msg(mirror_agrees() && !mirror_differences(),
                          "%s: a fill after step %zu differs", path, i + 1);
        }
    }
    move_out_and_back(path);
    let_time_pass();
    mirror_stop();
    player_stop(&player);
    fuzz__script__free_unpacked(script, NULL);
}

START_TEST(a_shard_that_applies_only_the_records_comes_to_the_same_state)
{
    glob_t paths;
    ck_assert_int_eq(glob(SCRIPT_FILES, 0, NULL, &paths), 0);
    for (size_t i = 0; i < 2 * paths.gl_pathc; i++)
        replay(paths.gl_pathv[i / 2], i % 2);
    globfree(&paths);
    for (unsigned kind = 0; kind < WIRE_KIND_COUNT; kind++)
        ck_assert_msg(mirror_kinds_seen() >> kind & 1, "no script makes a record of kind %u", kind);
}
END_TEST

START_TEST(a_change_without_a_record_is_noticed)
{
    Fuzz__Script *script = script_read(BUILD_DIR "/tests/fuzz/scripts/dense.bin");
    player_start(&player, script, MEMORY_LIMIT_BYTES);
    mirror_start(player.shard);
    struct store *store = &player.shard->store;
    for (size_t i = 0; !store->variable_count; i++)
        player_play(&player, script->steps[i]);
    ck_assert(mirror_agrees());
    *(char *)store->variables[0]->arrays.weights ^= 1;
    ck_assert(!mirror_agrees());
    ck_assert_uint_eq(mirror_differences(), 1);
    mirror_stop();
    player_stop(&player);
    fuzz__script__free_unpacked(script, NULL);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_shard_that_applies_only_the_records_comes_to_the_same_state);
    tcase_add_test(tests, a_change_without_a_record_is_noticed);
}
