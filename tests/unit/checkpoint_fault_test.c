/* Promise 6 when a file operation fails, the disk fills or the power goes, at every moment. */
#include <dirent.h>
#include <errno.h>

#include "tests/unit/checkpoint_model.h"

static const struct rig_layout layouts[] = {{2}, {2, .separate = true}};

static const struct mishap {
    enum fault fault;
    enum survivors survivors; /* of the power cut that follows it */
    uint64_t stride;
} mishaps[] = {
    {FAULT_ONE_CALL, SURVIVE_NONE, 1}, {FAULT_POWER, SURVIVE_NONE, 1},
    {FAULT_POWER, SURVIVE_ALL, 1},     {FAULT_POWER, SURVIVE_SOME, 1},
    {FAULT_FULL, SURVIVE_NONE, 197},
};

static void power_cycle(enum survivors survivors, uint64_t seed)
{
    disk_lose_unsynced(survivors, seed);
    rig_restart(rig.layout);
    assert_done(rig_load());
}

static uint64_t train(void)
{
    model_train();
    return model_digest();
}

/* Gives the digest of a checkpoint named "a". */
static uint64_t start_with_checkpoint(struct rig_layout layout, enum task_kind kind)
{
    rig_reset(layout);
    model_create(MODEL_SMALL);
    uint64_t saved = train();
    assert_done(rig_save(kind, kind == TASK_TIMED_SAVE ? "auto-1Z" : "a"));
    return saved;
}

static size_t count_names(const char *directory)
{
    struct dirent **entries;
    int count = scandir(directory, &entries, NULL, NULL);
    ck_assert_int_ge(count, 2);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return (size_t)count - 2;
}

static void assert_one_checkpoint_and_no_litter(const char *name)
{
    for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++) {
        ck_assert_uint_eq(count_names(rig.shards[shard].dir.checkpoints.path.text), 1);
        ck_assert_uint_eq(count_names(rig_directory(shard, name).text),
                          1 + (rig.layout.separate ? 1 : rig.layout.shard_count));
    }
}

static void assert_newest_is(uint64_t old, uint64_t new, bool acknowledged, uint64_t n)
{
    assert_done(rig_restore(""));
    uint64_t restored = model_digest();
    ck_assert_msg(restored == new || (restored == old && !acknowledged),
                  "after a fault at %" PRIu64 ", it is %s", n,
                  restored == old ? "the old checkpoint" : "neither checkpoint");
}

static void assert_failure_is_named(enum fault fault)
{
    ck_assert_int_eq(rig.error.code, fault == FAULT_FULL ? ERROR_EXHAUSTED : ERROR_UNAVAILABLE);
    assert_contains(rig.error.message, strerror(fault == FAULT_FULL ? ENOSPC : EIO));
    assert_contains(rig.error.message, "/disk-");
}

/* A save as `name` follows an earlier one. Gives whether the fault was met. */
static bool try_save(struct rig_layout layout, struct mishap mishap, uint64_t n,
                     enum task_kind kind, const char *name)
{
    uint64_t old = start_with_checkpoint(layout, kind);
    uint64_t new = train();
    disk_plan(mishap.fault, n);
    bool acknowledged = rig_save(kind, name);
    bool met = disk_mend();
    ck_assert(met || acknowledged);
    if (!acknowledged)
        assert_failure_is_named(mishap.fault);
    ck_assert_uint_eq(model_digest(), new);
    if (mishap.fault != FAULT_POWER) {
        model_train();
        assert_newest_is(old, new, acknowledged, n);
    }
    power_cycle(mishap.survivors, n);
    assert_newest_is(old, new, acknowledged, n);

    /* A file whose mark was lost stays, but file systems with a journal keep such an order. */
    const char *next = kind == TASK_TIMED_SAVE ? "auto-3Z" : name;
    if (mishap.survivors != SURVIVE_SOME) {
        assert_done(rig_save(kind, next));
        assert_one_checkpoint_and_no_litter(next);
    }
    return met;
}

static void try_every_moment(struct rig_layout layout, struct mishap mishap, enum task_kind kind,
                             const char *name)
{
    uint64_t tries = 0;
    while (try_save(layout, mishap, tries * mishap.stride, kind, name))
        tries++;
    ck_assert_uint_gt(tries, 10);
}

START_TEST(promise_6_a_checkpoint_that_is_being_replaced_is_the_old_or_the_new)
{
    try_every_moment(layouts[_i % COUNT(layouts)], mishaps[_i / COUNT(layouts)], TASK_SAVE, "a");
}
END_TEST

START_TEST(a_save_that_is_cancelled_during_its_commit_leaves_the_old_or_the_new)
{
    uint64_t old = start_with_checkpoint(layouts[_i], TASK_SAVE);
    uint64_t new = train();
    assert_done(rig_cancel_during_commit("a"));
    assert_newest_is(old, new, false, 0);
}
END_TEST

START_TEST(a_timed_save_removes_the_one_before_only_once_it_is_safe)
{
    try_every_moment(layouts[_i % COUNT(layouts)], mishaps[_i / COUNT(layouts)], TASK_TIMED_SAVE,
                     "auto-2Z");
}
END_TEST

START_TEST(a_save_that_fills_the_disk_leaves_nothing_behind)
{
    start_with_checkpoint(layouts[_i], TASK_SAVE);
    disk_plan(FAULT_FULL, 100);
    assert_refused(rig_save(TASK_SAVE, "b"), ERROR_EXHAUSTED, ".safetensors");
    assert_one_checkpoint_and_no_litter("a");
}
END_TEST

struct moment {
    uint64_t digests[RIG_MAX_SHARDS];
    uint64_t incarnations[RIG_MAX_SHARDS];
};

static struct moment moment_now(void)
{
    struct moment moment = {0};
    for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++) {
        moment.digests[shard] = model_shard_digest(shard);
        moment.incarnations[shard] = rig.shards[shard].state->gate.incarnation;
    }
    return moment;
}

static void shut_down_and_start(void)
{
    assert_done(rig_shut_down());
    power_cycle(SURVIVE_NONE, 0);
}

/* It is the third, so that there is an old one to remove. Gives whether the fault was met. */
static bool try_shutdown(struct mishap mishap, uint64_t n)
{
    rig_reset((struct rig_layout){2});
    model_create(MODEL_SMALL);
    shut_down_and_start();
    model_train();
    shut_down_and_start();
    struct moment old = moment_now();
    model_train();
    struct moment new = moment_now();
    disk_plan(mishap.fault, n);
    bool acknowledged = rig_shut_down();
    bool met = disk_mend();
    ck_assert(met || acknowledged);
    if (!acknowledged)
        assert_failure_is_named(mishap.fault);

    power_cycle(mishap.survivors, n);
    struct moment now = moment_now();
    for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++) {
        bool is_new = now.digests[shard] == new.digests[shard];
        bool unnoticed = now.incarnations[shard] == new.incarnations[shard];
        ck_assert_msg(is_new || (now.digests[shard] == old.digests[shard] && !unnoticed),
                      "after a fault at %" PRIu64 ", shard %u is wrong or hides a loss", n, shard);
        ck_assert_msg(!acknowledged || unnoticed, "a fault at %" PRIu64 " undid a shutdown", n);
    }
    return met;
}

START_TEST(a_shutdown_leaves_its_own_state_or_the_one_before_and_never_hides_a_loss)
{
    uint64_t tries = 0;
    while (try_shutdown(mishaps[_i], tries * mishaps[_i].stride))
        tries++;
    ck_assert_uint_gt(tries, 10);
}
END_TEST

static size_t count_closed(void)
{
    size_t closed = 0;
    for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++)
        closed += rig.shards[shard].state->gate.state != GATE_OPEN;
    return closed;
}

static void assert_closed_until_restored(void)
{
    ck_assert_uint_eq(count_closed(), rig.layout.shard_count);
    assert_refused(rig_save(TASK_SAVE, "a"), ERROR_UNAVAILABLE, "a restore has not finished");
    assert_refused(rig_restore("absent"), ERROR_NOT_FOUND, "absent");
    ck_assert_uint_eq(count_closed(), rig.layout.shard_count);
}

START_TEST(a_failed_read_changes_nothing_or_closes_the_shards_until_a_restore_succeeds)
{
    uint64_t saved = start_with_checkpoint(layouts[_i], TASK_SAVE);
    if (!layouts[_i].separate)
        rig_restart((struct rig_layout){3});
    assert_done(rig_restore("a"));
    size_t failures[PHASE_COUNT] = {0};
    for (uint64_t n = 0;; n++) {
        uint64_t before = train();
        disk_plan(FAULT_ONE_READ, n);
        bool restored = rig_restore("a");
        ck_assert(restored != disk_mend());
        if (restored)
            break;
        assert_failure_is_named(FAULT_ONE_READ);
        failures[rig.failed_phase]++;
        if (rig.failed_phase == PHASE_LOAD)
            assert_closed_until_restored();
        else
            ck_assert(model_digest() == before && !count_closed());
        assert_done(rig_restore("a"));
        ck_assert(model_digest() == saved && !count_closed());
    }
    ck_assert(failures[PHASE_READ] && failures[PHASE_VERIFY] && failures[PHASE_LOAD]);
}
END_TEST

/* A disk that fails once is no reason to go back to an older state. */
START_TEST(a_start_that_meets_a_failure_is_refused_or_right)
{
    for (uint64_t n = 0, met = true; met; n++) {
        start_with_checkpoint((struct rig_layout){1}, TASK_SAVE);
        uint64_t newest = train();
        assert_done(_i ? rig_shut_down() : rig_save(TASK_SAVE, "b"));
        rig_restart(rig.layout);
        disk_plan(FAULT_ONE_CALL, n);
        bool started = rig_load();
        met = disk_mend();
        if (!started) {
            assert_failure_is_named(FAULT_ONE_CALL);
            power_cycle(SURVIVE_NONE, 0);
        }
        ck_assert_msg(model_digest() == newest, "a fault at %" PRIu64 " lost the newest state", n);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, rig_set_up, rig_tear_down);
    tcase_add_loop_test(tests, promise_6_a_checkpoint_that_is_being_replaced_is_the_old_or_the_new,
                        0, COUNT(mishaps) * COUNT(layouts));
    tcase_add_loop_test(tests, a_save_that_is_cancelled_during_its_commit_leaves_the_old_or_the_new,
                        0, COUNT(layouts));
    tcase_add_loop_test(tests, a_timed_save_removes_the_one_before_only_once_it_is_safe, 0,
                        COUNT(mishaps) * COUNT(layouts));
    tcase_add_loop_test(tests, a_save_that_fills_the_disk_leaves_nothing_behind, 0, COUNT(layouts));
    tcase_add_loop_test(tests,
                        a_shutdown_leaves_its_own_state_or_the_one_before_and_never_hides_a_loss, 0,
                        COUNT(mishaps));
    tcase_add_loop_test(tests,
                        a_failed_read_changes_nothing_or_closes_the_shards_until_a_restore_succeeds,
                        0, COUNT(layouts));
    tcase_add_loop_test(tests, a_start_that_meets_a_failure_is_refused_or_right, 0, 2);
}
