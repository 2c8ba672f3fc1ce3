/* Checkpoints that are cut, altered or incomplete, and ones that lie under correct checksums. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "tests/unit/checkpoint_model.h"

enum { SHARDS = 2, MAX_FILE_BYTES = 1 << 20 };

static uint64_t saved_digest, live_digest;

/* A checkpoint "a", and a model that has moved on from it. */
static void set_up(void)
{
    rig_set_up();
    rig_reset((struct rig_layout){SHARDS});
    model_create(MODEL_FULL);
    model_train();
    saved_digest = model_digest();
    assert_done(rig_save(TASK_SAVE, "a"));
    model_train();
    live_digest = model_digest();
}

static struct path manifest_path(const char *name)
{
    return path_join(rig_directory(0, name).text, MANIFEST_NAME);
}

/* Each shard's, and then the manifest. */
static struct path file_path(int index, const char *name)
{
    return index < SHARDS ? rig_data_file((uint32_t)index, name) : manifest_path(name);
}

static char *read_file(struct path path, size_t *bytes)
{
    char *contents = file_read_whole(path.text, MAX_FILE_BYTES, bytes, &rig.error);
    assert_done(contents);
    return contents;
}

/* In place, since ext4 writes a file out when it has been emptied and written again. */
static void write_file(struct path path, const void *contents, size_t bytes)
{
    FILE *file = fopen(path.text, "r+e");
    ck_assert(file && fwrite(contents, 1, bytes, file) == bytes && fclose(file) == 0 &&
              truncate(path.text, (off_t)bytes) == 0);
}

static void assert_untouched(void)
{
    ck_assert_uint_eq(model_digest(), live_digest);
    for (size_t shard = 0; shard < rig.layout.shard_count; shard++)
        ck_assert(rig.shards[shard].state->gate.state == GATE_OPEN);
}

static void assert_restore_refused(enum error_code code, const char *part)
{
    assert_refused(rig_restore("a"), code, part);
    assert_untouched();
}

START_TEST(an_altered_byte_is_named_wherever_it_is)
{
    struct path path = file_path(_i, "a");
    size_t bytes;
    uint8_t *contents = (uint8_t *)read_file(path, &bytes);
    for (size_t at = 0; at < bytes; at++) {
        uint8_t flip = (uint8_t)(1 << at % 8);
        contents[at] ^= flip;
        write_file(path, contents, bytes);
        contents[at] ^= flip;
        ck_assert_msg(!rig_restore("a"), "byte %zu is not checked", at);
        assert_contains(rig.error.message, path.text);
        ck_assert(rig.error.code == ERROR_DAMAGED || strstr(rig.error.message, "format version"));
    }
    assert_untouched();
    write_file(path, contents, bytes);
    assert_done(rig_restore("a"));
    ck_assert_uint_eq(model_digest(), saved_digest);
    free(contents);
}
END_TEST

START_TEST(a_file_of_another_length_is_named)
{
    struct path path = file_path(_i, "a");
    size_t bytes;
    char *contents = read_file(path, &bytes);
    const size_t lengths[] = {0, 1, 7, 8, 9, bytes / 2, bytes - 1, bytes + 1};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        write_file(path, contents, lengths[i]);
        assert_restore_refused(ERROR_DAMAGED, path.text);
    }
    ck_assert(truncate(path.text, (off_t)8 << 30) == 0);
    assert_restore_refused(ERROR_DAMAGED, path.text);
    free(contents);
}
END_TEST

START_TEST(a_deleted_file_is_named)
{
    struct path path = file_path(_i, "a");
    ck_assert(unlink(path.text) == 0);
    assert_restore_refused(_i < SHARDS ? ERROR_DAMAGED : ERROR_NOT_FOUND,
                           strrchr(path.text, '/') + 1);
}
END_TEST

START_TEST(a_file_from_another_save_is_named)
{
    assert_done(rig_save(TASK_SAVE, "b"));
    ck_assert(rename(rig_data_file(1, "b").text, rig_data_file(1, "a").text) == 0);
    assert_restore_refused(ERROR_DAMAGED, rig_data_file(1, "a").text);
}
END_TEST

static void alter_last_byte(struct path path)
{
    size_t bytes;
    char *contents = read_file(path, &bytes);
    contents[bytes - 1] ^= 1;
    write_file(path, contents, bytes);
    free(contents);
}

START_TEST(a_start_passes_over_damage_loudly_but_never_to_nothing)
{
    struct rig_layout one = {1}; /* so that it needs every file */
    assert_done(rig_save(TASK_SAVE, "b"));
    struct path newest = file_path(_i, "b");
    struct path oldest = file_path(_i, "a");
    alter_last_byte(newest);
    rig_restart(one);
    assert_done(rig_load());
    ck_assert_uint_eq(model_digest(), saved_digest);
    assert_contains(rig_log(), "CANNOT BE USED");
    assert_contains(rig_log(), newest.text);

    alter_last_byte(oldest);
    rig_restart(one);
    assert_refused(rig_load(), ERROR_DAMAGED, "none of this shard's saved states");
    ck_assert_uint_eq(rig.shards[0].state->store.memory.used_bytes, 0);
}
END_TEST

/* ---- Lies */

static json_t *take_manifest(void)
{
    json_t *manifest = json_load_file(manifest_path("a").text, 0, NULL);
    ck_assert(json_object_del(manifest, "checksum") == 0);
    return manifest;
}

/* With a correct checksum. */
static void put_manifest(json_t *manifest)
{
    char *text = manifest_format(manifest, &rig.error);
    write_file(manifest_path("a"), text, strlen(text));
    free(text);
}

static json_t *element(json_t *manifest, const char *list, size_t index)
{
    return json_array_get(json_object_get(manifest, list), index);
}

static void merge_into(json_t *object, const char *members)
{
    json_t *json = json_loads(members, 0, NULL);
    ck_assert(json_object_update_recursive(object, json) == 0);
    json_decref(json);
}

enum { WHOLE = 1, SPREAD = 3 }; /* among the manifest's variables */

static const struct {
    const char *list; /* NULL for the manifest itself */
    size_t index;
    const char *members, *complaint;
} manifest_lies[] = {
    {"variables", SPREAD, "{\"shape\": [8000000000000, 2]}", "rows"},
    {"variables", SPREAD, "{\"shape\": [50, 2]}", "rows"},
    {"variables", SPREAD, "{\"shape\": [4, 2]}", "rows"},
    {"variables", SPREAD, "{\"shape\": [0, 2]}", "rows"},
    {"variables", SPREAD, "{\"shape\": [5, 16777216]}", "no tensor"},
    {"variables", SPREAD, "{\"shape\": [-5, 2]}", "axis 0"},
    {"variables", SPREAD, "{\"shape\": [9223372036854775807, 2]}", "at most"},
    {"variables", SPREAD, "{\"shape\": [5, 4294967296, 4294967296]}", "at most"},
    {"variables", SPREAD, "{\"dtype\": \"float64\"}", "no tensor"},
    {"variables", SPREAD, "{\"placement\": {\"block_shift\": 64}}", "block_shift"},
    {"variables", SPREAD, "{\"shape\": [8000000000000, 2], \"placement\": {\"block_shift\": 40}}",
     "rows"},
    {"variables", SPREAD, "{\"step\": -1}", "negative"},
    {"variables", WHOLE, "{\"shape\": [8000000000000, 2]}", "rows"},
    {"variables", WHOLE, "{\"rule\": \"adam\"}", "momentum"},
    {"variables", WHOLE, "{\"name\": \"table\"}", "out of order"},
    {"files", 0, "{\"bytes\": 9223372036854775807}", "was saved with"},
    {"files", 0, "{\"shard\": 1}", "stray file"},
    {"files", 0, "{\"shard\": 4294967296}", "stray file"},
    {NULL, 0, "{\"files\": []}", "no file for shard"},
    {NULL, 0, "{\"shards\": 1}", "stray file"},
    {NULL, 0, "{\"shards\": 256}", "no file for shard"},
    {NULL, 0, "{\"shards\": 4294967298}", "impossible"},
};

/* Walking the rows that these claim would take hours, and allocating them is not ERROR_DAMAGED. */
START_TEST(a_manifest_that_lies_is_refused)
{
    json_t *manifest = take_manifest();
    const char *list = manifest_lies[_i].list;
    merge_into(list ? element(manifest, list, manifest_lies[_i].index) : manifest,
               manifest_lies[_i].members);
    put_manifest(manifest);
    assert_restore_refused(ERROR_DAMAGED, manifest_lies[_i].complaint);
    rig_restart((struct rig_layout){1});
    assert_refused(rig_load(), ERROR_DAMAGED, "none of this shard's saved states");
}
END_TEST

static const struct {
    const char *members; /* of a tensor in the header */
    uint64_t length;     /* that the file claims for its header, if that is the lie */
    const char *complaint;
} header_lies[] = {
    {"{}", UINT64_MAX, "claims a header"},
    {"{}", SAFETENSORS_HEADER_BYTES, "claims a header"},
    {"{\"shape\": [8000000000000, 2]}", 0, "does not match"},
    {"{\"shape\": [4611686018427387904, 4], \"data_offsets\": [0, 0]}", 0, "does not match"},
    {"{\"shape\": [8000000000000, 0], \"data_offsets\": [0, 0]}", 0, "gap"},
    {"{\"shape\": [1000000000000, 2], \"data_offsets\": [0, 8000000000000]}", 0, "overlaps"},
    {"{\"data_offsets\": [16, 0]}", 0, "data_offsets"},
    {"{\"dtype\": \"I32\"}", 0, "no tensor"},
};

START_TEST(a_header_that_lies_is_refused)
{
    struct path path = rig_data_file(0, "a");
    size_t bytes, head_bytes;
    char *contents = read_file(path, &bytes);
    assert_done(safetensors_head_bytes(contents, bytes, &head_bytes, &rig.error));
    uint64_t length = head_bytes - sizeof length;
    json_t *header = json_loadb(contents + sizeof length, length, 0, NULL);
    merge_into(json_object_get(header, "weights/table"), header_lies[_i].members);

    char *forged = malloc(MAX_FILE_BYTES);
    length = json_dumpb(header, forged + sizeof length, MAX_FILE_BYTES / 2, 0);
    size_t forged_head = sizeof length + length;
    size_t forged_bytes = forged_head + bytes - head_bytes;
    memcpy(forged, header_lies[_i].length ? &header_lies[_i].length : &length, sizeof length);
    memcpy(forged + forged_head, contents + head_bytes, bytes - head_bytes);
    write_file(path, forged, forged_bytes);
    json_t *manifest = take_manifest();
    json_t *file = element(manifest, "files", 0);
    json_object_set_new(file, "bytes", json_integer((json_int_t)forged_bytes));
    json_object_set_new(file, "head_checksum", json_hex(XXH3_64bits(forged, forged_head)));
    put_manifest(manifest);

    assert_restore_refused(ERROR_DAMAGED, header_lies[_i].complaint);
    assert_contains(rig.error.message, path.text);
    json_decref(header);
    free(forged);
    free(contents);
}
END_TEST

/* The first two lead to the right bytes, so only the name is at fault. */
START_TEST(a_file_name_cannot_leave_the_directory)
{
    struct path outside = rig_directory(0, "outside");
    ck_assert(rename(rig_data_file(0, "a").text, outside.text) == 0);
    const char *names[] = {"../outside", outside.text, "..", ""};
    for (size_t i = 0; i < COUNT(names); i++) {
        json_t *manifest = take_manifest();
        json_object_set_new(element(manifest, "files", 0), "name", json_string(names[i]));
        put_manifest(manifest);
        assert_restore_refused(ERROR_DAMAGED, "a file's name");
    }
}
END_TEST

START_TEST(a_newer_version_is_refused_by_name_and_stops_a_start)
{
    assert_done(rig_save(TASK_SAVE, "b"));
    const char newer[] = "{\"format\": \"paramd checkpoint\", \"version\": 3}";
    write_file(manifest_path("a"), newer, strlen(newer));
    assert_restore_refused(ERROR_UNSUPPORTED, "format version 3");

    struct timespec tomorrow[2] = {{time(NULL) + 86400}, {time(NULL) + 86400}};
    ck_assert(utimensat(AT_FDCWD, manifest_path("a").text, tomorrow, 0) == 0);
    rig_restart(rig.layout);
    assert_refused(rig_load(), ERROR_UNSUPPORTED, "format version 3");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, rig_tear_down);
    tcase_add_loop_test(tests, an_altered_byte_is_named_wherever_it_is, 0, SHARDS + 1);
    tcase_add_loop_test(tests, a_file_of_another_length_is_named, 0, SHARDS + 1);
    tcase_add_loop_test(tests, a_deleted_file_is_named, 0, SHARDS + 1);
    tcase_add_test(tests, a_file_from_another_save_is_named);
    tcase_add_loop_test(tests, a_start_passes_over_damage_loudly_but_never_to_nothing, 0,
                        SHARDS + 1);
    tcase_add_loop_test(tests, a_manifest_that_lies_is_refused, 0, COUNT(manifest_lies));
    tcase_add_loop_test(tests, a_header_that_lies_is_refused, 0, COUNT(header_lies));
    tcase_add_test(tests, a_file_name_cannot_leave_the_directory);
    tcase_add_test(tests, a_newer_version_is_refused_by_name_and_stops_a_start);
}
