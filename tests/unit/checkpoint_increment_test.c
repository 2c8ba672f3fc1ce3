/* Promise 6 for incremental checkpoints, and when a shard must write in full. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/store/variable.h"
#include "tests/support/scratch.h"
#include "tests/unit/checkpoint_churn.h"

enum { SEEDS = 12, NAMES = 6, ROUNDS = 40 };

static struct file_calls real_calls;

static void set_up(void)
{
    real_calls = file_calls;
    rig_set_up();
}

/* On the real disk, since the faulty one holds only a few small files. */
static void start(struct rig_layout layout, size_t variables)
{
    rig_reset(layout);
    file_calls = real_calls;
    rig.seconds = 1000;
    churn_create(variables);
}

static uint64_t save(const char *name, bool incremental)
{
    uint64_t digest = churn_digest();
    rig.incremental = incremental;
    assert_done(rig_save(TASK_SAVE, name));
    return digest;
}

static struct manifest *open_manifest(const char *name)
{
    struct manifest *manifest = checkpoint_open(&rig.shards[0].dir.checkpoints, name, &rig.error);
    assert_done(manifest);
    return manifest;
}

static size_t count_files(const char *name, uint32_t shard)
{
    struct manifest *manifest = open_manifest(name);
    size_t count = manifest_shard_files(manifest, shard).count;
    manifest_free(manifest);
    return count;
}

static void assert_no_litter(const char *name)
{
    size_t all = 0;
    for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++)
        all += count_files(name, shard);
    for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++) {
        struct arena arena = {0};
        struct names names;
        assert_done(directory_list(rig_directory(shard, name).text, &arena, &names, &rig.error));
        ck_assert_uint_eq(names.count, 1 + (rig.layout.separate ? count_files(name, shard) : all));
        arena_free(&arena);
    }
}

static void assert_restores(const char *name, uint64_t digest)
{
    assert_done(rig_restore(name));
    ck_assert_msg(churn_digest() == digest, "checkpoint '%s' is not what was saved", name);
}

static void change_two_rows(void)
{
    churn_rows(CHURN_PUSH, CHURN_TABLE, 0, 1, 1);
    churn_rows(CHURN_DELETE, CHURN_KEYED, 7, 1, 0);
}

START_TEST(promise_6_any_chain_restores_bit_for_bit_on_any_number_of_shards)
{
    uint64_t seed = (uint64_t)_i + 1, digests[NAMES] = {0};
    size_t chains = 0;
    start((struct rig_layout){1 + _i % RIG_MAX_SHARDS}, CHURN_COUNT);
    for (size_t round = 0; round < ROUNDS; round++) {
        for (uint64_t n = random_bits(&seed) % 16; n--;)
            churn_anything(&seed);
        size_t at = random_bits(&seed) % NAMES;
        char name[] = {(char)('a' + at), 0};
        uint64_t choice = random_bits(&seed) % 16;
        if (choice == 0 && digests[at]) {
            assert_done(checkpoint_remove(&rig.shards[0].dir.checkpoints, name, &rig.error));
            ck_assert_int_ne(access(rig_directory(0, name).text, F_OK), 0);
            digests[at] = 0;
        } else if (choice == 1 && digests[at]) {
            if (random_bits(&seed) % 2)
                rig_restart((struct rig_layout){1 + random_bits(&seed) % RIG_MAX_SHARDS});
            assert_restores(name, digests[at]);
        } else if (choice == 2 && digests[at]) {
            assert_done(
                rig_restore_part(name, (struct load_choice){{(const char *[]){"table"}, 1}, true}));
        } else {
            digests[at] = save(name, round && choice > 4);
            assert_no_litter(name);
            chains += count_files(name, 0) > 1;
        }
    }
    ck_assert_uint_gt(chains, 5);
    for (size_t at = 0; at < NAMES; at++) {
        if (!digests[at])
            continue;
        rig_restart((struct rig_layout){1 + random_bits(&seed) % RIG_MAX_SHARDS});
        assert_restores((char[]){(char)('a' + at), 0}, digests[at]);
        assert_restores("full", save("full", false));
        ck_assert(churn_digest() == digests[at]);
    }
}
END_TEST

static void *keep_changing(void *stop)
{
    for (uint64_t seed = 1; !*(atomic_bool *)stop;)
        churn_a_little(&seed);
    return NULL;
}

/* A few changes at a time, or the saves would have so many that they were full ones. */
static void *change_a_few(void *seed)
{
    for (int i = 0; i < 20; i++) {
        churn_a_little(seed);
        usleep(20);
    }
    return NULL;
}

START_TEST(what_races_with_a_save_is_in_the_next)
{
    start((struct rig_layout){1}, CHURN_COUNT);
    for (uint64_t seed = 1, round = 0; round < 30; round++) {
        pthread_t thread;
        atomic_bool stop = false;
        ck_assert_int_eq(round % 3 ? pthread_create(&thread, NULL, change_a_few, &seed)
                                   : pthread_create(&thread, NULL, keep_changing, &stop),
                         0);
        for (int i = 0; i < 3; i++) {
            rig.incremental = i || round % 2;
            assert_done(rig_save(TASK_SAVE, "busy"));
        }
        stop = true;
        pthread_join(thread, NULL);
        assert_restores("quiet", save("quiet", true));
    }
}
END_TEST

START_TEST(the_first_incremental_save_is_small_though_nothing_was_noted)
{
    start((struct rig_layout){1}, CHURN_COUNT);
    const struct store *store = &rig.shards[0].state->store;
    uint64_t used = store->memory.used_bytes;
    save("a", false);
    ck_assert_uint_eq(store->memory.used_bytes, used);
    churn_rows(CHURN_PUSH, CHURN_SIGNS, 5, 1, 1);
    change_two_rows();
    uint64_t digest = save("b", true);
    struct manifest *manifest = open_manifest("b");
    ck_assert_uint_eq(manifest->files[0].base_count, 1);
    ck_assert_uint_lt(manifest->files[0].bytes, manifest->files[0].bases[0].bytes / 30);
    manifest_free(manifest);
    assert_done(checkpoint_link(&rig.shards[0].dir.checkpoints, "b", "c", &rig.error));
    scratch_remove(strdup(rig_directory(0, "a").text));
    scratch_remove(strdup(rig_directory(0, "b").text));
    assert_restores("c", digest);
}
END_TEST

START_TEST(a_missing_base_is_noticed_and_named)
{
    start((struct rig_layout){1}, 2);
    save("a", true);
    save("a", true);
    const struct checkpoint_dir *saves = &rig.shards[0].dir.checkpoints;
    ck_assert(checkpoint_has_own_file(saves, "a"));
    struct manifest *manifest = open_manifest("a");
    const char *base = manifest->files[0].bases[0].name;
    assert_done(file_remove(rig_directory(0, "a").text, base, &rig.error));
    ck_assert(!checkpoint_has_own_file(saves, "a"));
    assert_refused(rig_restore("a"), ERROR_DAMAGED, base);
    manifest_free(manifest);
}
END_TEST

static void use_directory_of_job(size_t job)
{
    char name[32];
    snprintf(name, sizeof name, "job-%zu", job);
    rig.shards[0].dir.checkpoints = data_dir_checkpoints(&rig.shards[0].dir, name);
}

START_TEST(each_directory_has_its_own_base_and_the_least_recent_is_forgotten)
{
    start((struct rig_layout){1}, 2);
    for (size_t job = 0; job <= MAX_BASES; job++) {
        use_directory_of_job(job);
        save("a", true);
    }
    change_two_rows();
    uint64_t digest = 0;
    for (size_t job = 3; job--;) {
        use_directory_of_job(job);
        digest = save("a", true);
        ck_assert_uint_eq(count_files("a", 0), job ? 2 : 1);
    }
    use_directory_of_job(1);
    assert_restores("a", digest);
}
END_TEST

static void flip_last_byte(const char *path, bool keeps_time)
{
    struct stat facts;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    char byte;
    ck_assert(fd >= 0 && fstat(fd, &facts) == 0 && pread(fd, &byte, 1, facts.st_size - 1) == 1);
    byte ^= 1;
    facts.st_mtim.tv_sec += !keeps_time;
    ck_assert(pwrite(fd, &byte, 1, facts.st_size - 1) == 1 &&
              futimens(fd, (struct timespec[]){facts.st_atim, facts.st_mtim}) == 0);
    close(fd);
}

static int refuse_link(const char *from, const char *to)
{
    (void)from;
    (void)to;
    errno = EPERM;
    return -1;
}

enum doubt { DELETED, RENAMED, ALTERED, ROTTEN, NO_LINKS, UNCOMMITTED, FOUND_DAMAGED, DOUBT_COUNT };

START_TEST(a_shard_that_doubts_its_base_writes_in_full)
{
    start((struct rig_layout){2, .separate = true}, 2);
    save("a", _i != ROTTEN);
    struct path file = rig_data_file(1, "a");
    if (_i == DELETED)
        ck_assert_int_eq(unlink(file.text), 0);
    if (_i == RENAMED)
        ck_assert_int_eq(rename(rig_directory(1, "a").text, rig_directory(1, "z").text), 0);
    if (_i == ALTERED || _i == ROTTEN || _i == FOUND_DAMAGED)
        flip_last_byte(file.text, _i != ALTERED);
    if (_i == NO_LINKS)
        file_calls.link = refuse_link;
    if (_i == UNCOMMITTED)
        assert_done(rig_cancel_during_commit("z"));
    if (_i == FOUND_DAMAGED)
        assert_refused(rig_restore("a"), ERROR_DAMAGED, "checksum");
    change_two_rows();
    uint64_t digest = save("b", true);
    ck_assert_uint_eq(count_files("b", 0), _i == NO_LINKS || _i == UNCOMMITTED ? 1 : 2);
    ck_assert_uint_eq(count_files("b", 1), 1);
    assert_no_litter("b");
    assert_restores("b", digest);
}
END_TEST

START_TEST(a_chain_is_bounded_so_silent_damage_is_outlived)
{
    start((struct rig_layout){1}, CHURN_COUNT);
    save("a", true);
    flip_last_byte(rig_data_file(0, "a").text, true);
    for (size_t files = 2; files <= MAX_CHAIN_FILES; files++) {
        save("a", true);
        ck_assert_uint_eq(count_files("a", 0), files);
    }
    uint64_t digest = save("b", true);
    ck_assert_uint_eq(count_files("b", 0), 1);
    assert_refused(rig_restore("a"), ERROR_DAMAGED, ".base-0.safetensors");
    assert_restores("b", digest);

    for (size_t i = 0; i < 5; i++) {
        churn_rows(CHURN_PUSH, CHURN_SIGNS, 0, 40, 1);
        save("c", true);
        ck_assert_uint_eq(count_files("c", 0), 1 + i % 3);
    }
}
END_TEST

START_TEST(more_deletions_than_are_remembered_are_all_saved)
{
    start((struct rig_layout){1}, 2);
    save("a", true);
    churn_rows(CHURN_DELETE, CHURN_KEYED, 0, 1, 0);
    for (size_t done = 0, count = 4096; done <= LIMIT_DELETED_KEYS; done += count) {
        churn_rows(CHURN_PULL, CHURN_KEYED, 1000, count, 0);
        churn_rows(CHURN_DELETE, CHURN_KEYED, 1000, count, 0);
    }
    assert_restores("b", save("b", true));
}
END_TEST

START_TEST(a_warm_start_takes_no_key_that_the_chain_has_deleted)
{
    start((struct rig_layout){2}, 2);
    save("a", true);
    change_two_rows();
    churn_rows(CHURN_WRITE, CHURN_KEYED, 9, 2, 5);
    save("b", true);
    save("full", false);
    uint64_t digests[2];
    for (size_t i = 0; i < COUNT(digests); i++) {
        rig_restart((struct rig_layout){3});
        churn_create(2);
        churn_rows(CHURN_WRITE, CHURN_KEYED, 7, 1, 3);
        assert_done(rig_restore_part(i ? "b" : "full", (struct load_choice){.weights_only = true}));
        digests[i] = churn_digest();
    }
    ck_assert(digests[0] == digests[1] && count_files("b", 0) == 2);
}
END_TEST

static uint64_t save_not_finite(void)
{
    save("a", true);
    struct manifest *manifest = open_manifest("a");
    uint64_t count = manifest_find(manifest, "keyed")->not_finite;
    manifest_free(manifest);
    return count;
}

START_TEST(values_that_are_not_finite_are_counted_whether_or_not_they_changed)
{
    start((struct rig_layout){1}, 2);
    ck_assert_uint_eq(save_not_finite(), 0);
    /* A shard refuses such a value, so it is put in place, and then a push marks its row. */
    float *row = (float *)rig.shards[0].state->store.variables[0]->arrays.weights + 3 * 2;
    row[0] = row[1] = NAN;
    churn_rows(CHURN_PUSH, CHURN_KEYED, 3, 1, 1);
    ck_assert_uint_eq(save_not_finite(), 2);
    ck_assert_uint_eq(save_not_finite(), 2);
    churn_rows(CHURN_DELETE, CHURN_KEYED, 3, 1, 0);
    ck_assert_uint_eq(save_not_finite(), 0);
}
END_TEST

START_TEST(a_checkpoint_loads_by_the_partitions_that_it_was_saved_with)
{
    start((struct rig_layout){2}, 0);
    for (uint32_t shard = 0; shard < 2; shard++)
        for (uint32_t partition = 0; partition < PARTITION_COUNT; partition++)
            rig.shards[shard].state->store.config.map.owners[partition] = partition / 100 % 2;
    churn_create(CHURN_COUNT);
    save("a", true);
    churn_rows(CHURN_PUSH, CHURN_SIGNS, 0, 20, 1);
    uint64_t digest = save("b", true);
    rig_restart((struct rig_layout){1 + (uint32_t)_i});
    assert_restores("b", digest);
}
END_TEST

static const struct {
    const char *member, *value, *cause;
} lies[] = {
    {"partitions", "[]", "do not begin at 0"},
    {"partitions", "[[1, 0]]", "do not begin at 0"},
    {"partitions", "[[0, 1]]", "run 0"},
    {"partitions", "[[0, 0], [0, 0]]", "run 0"},
    {"partitions", "[[0, 0], [1024, 0]]", "run 1"},
    {"version", "1", "bases of shard 0"},
    {"bases", "[]", "bases of shard 0"},
    {"bases", NULL, "no base has all of it"},
    {"bases", "[{\"name\": \"../x\", \"bytes\": 0, \"head_checksum\": \"\", \"checksums\": {}}]",
     "cannot contain"},
};

START_TEST(an_impossible_chain_or_map_is_refused)
{
    start((struct rig_layout){1}, 2);
    save("a", true);
    save("a", true);
    struct path directory = rig_directory(0, "a");
    json_t *json = json_load_file(path_join(directory.text, MANIFEST_NAME).text, 0, NULL);
    json_t *owner = json_object_get(json, lies[_i].member)
                        ? json
                        : json_array_get(json_object_get(json, "files"), 0);
    json_object_del(json, "checksum");
    json_object_del(owner, lies[_i].member);
    if (lies[_i].value)
        json_object_set_new(owner, lies[_i].member,
                            json_loads(lies[_i].value, JSON_DECODE_ANY, NULL));
    char *text = manifest_format(json, &rig.error);
    assert_done(text &&
                file_replace(directory.text, MANIFEST_NAME, 0, text, strlen(text), &rig.error));
    free(text);
    assert_refused(rig_restore("a"), ERROR_DAMAGED, lies[_i].cause);
}
END_TEST

static const struct mishap {
    enum fault fault;
    enum survivors survivors; /* of the power cut that follows it */
    const char *name;         /* of the save; its base is "a" */
    bool separate;
} mishaps[] = {
    {FAULT_ONE_CALL, SURVIVE_NONE, "a"},    {FAULT_ONE_CALL, SURVIVE_NONE, "b", true},
    {FAULT_POWER, SURVIVE_NONE, "b"},       {FAULT_POWER, SURVIVE_ALL, "a", true},
    {FAULT_POWER, SURVIVE_SOME, "a", true},
};

/* Gives whether the fault was met. */
static bool try_save(struct mishap mishap, uint64_t n)
{
    rig_reset((struct rig_layout){2, mishap.separate});
    rig.seconds = 1000;
    churn_create(2);
    uint64_t old = save("a", false);
    change_two_rows();
    uint64_t new = churn_digest();
    rig.incremental = true;
    disk_plan(mishap.fault, n);
    bool acknowledged = rig_save(TASK_SAVE, mishap.name);
    bool met = disk_mend();
    ck_assert(met || (acknowledged && count_files(mishap.name, 1) == 2));
    if (mishap.fault == FAULT_ONE_CALL) {
        churn_rows(CHURN_PUSH, CHURN_TABLE, 1, 1, 1);
        old = new = save(mishap.name, true);
    }
    disk_lose_unsynced(mishap.survivors, n);
    rig_restart(rig.layout);
    assert_done(rig_load() && rig_restore(""));
    ck_assert_msg(churn_digest() == new || (churn_digest() == old && !acknowledged),
                  "a fault at %" PRIu64 " left the wrong checkpoint", n);
    if (mishap.survivors != SURVIVE_SOME) {
        save(mishap.name, true);
        assert_no_litter(mishap.name);
    }
    return met;
}

START_TEST(promise_6_an_incremental_save_that_meets_a_fault_is_complete_or_ignored)
{
    uint64_t tries = 0;
    while (try_save(mishaps[_i], tries))
        tries++;
    ck_assert_uint_gt(tries, 10);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, rig_tear_down);
    tcase_add_loop_test(tests, promise_6_any_chain_restores_bit_for_bit_on_any_number_of_shards, 0,
                        SEEDS);
    tcase_add_test(tests, what_races_with_a_save_is_in_the_next);
    tcase_add_test(tests, the_first_incremental_save_is_small_though_nothing_was_noted);
    tcase_add_loop_test(tests, a_shard_that_doubts_its_base_writes_in_full, 0, DOUBT_COUNT);
    tcase_add_test(tests, a_missing_base_is_noticed_and_named);
    tcase_add_test(tests, each_directory_has_its_own_base_and_the_least_recent_is_forgotten);
    tcase_add_test(tests, a_chain_is_bounded_so_silent_damage_is_outlived);
    tcase_add_test(tests, more_deletions_than_are_remembered_are_all_saved);
    tcase_add_test(tests, a_warm_start_takes_no_key_that_the_chain_has_deleted);
    tcase_add_test(tests, values_that_are_not_finite_are_counted_whether_or_not_they_changed);
    tcase_add_loop_test(tests, a_checkpoint_loads_by_the_partitions_that_it_was_saved_with, 0,
                        RIG_MAX_SHARDS);
    tcase_add_loop_test(tests, an_impossible_chain_or_map_is_refused, 0, COUNT(lies));
    tcase_add_loop_test(tests,
                        promise_6_an_incremental_save_that_meets_a_fault_is_complete_or_ignored, 0,
                        COUNT(mishaps));
}
