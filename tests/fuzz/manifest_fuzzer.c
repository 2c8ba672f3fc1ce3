/*
 * An input is a manifest. It gets a fresh checksum, and is merged, loaded and resumed from. Its
 * files are those of tests/data, and of a shutdown halfway through each script, which then goes on.
 */
#include <glob.h>

#include "server/checkpoint/load.h"
#include "server/checkpoint/resume.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/json_mutator.h"
#include "tests/fuzz/player.h"
#include "tests/support/scratch.h"

enum { MOST_SCRIPTS = 32, MOST_PARTS = 3 };

static char *directory;

static struct shutdown {
    char file_name[16];
    Fuzz__Script *script;
} shutdowns[MOST_SCRIPTS];

static void remove_directory(void)
{
    scratch_remove(directory);
}

static void play(struct player *player, const Fuzz__Script *script, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++)
        player_play(player, script->steps[i]);
}

static void shut_down_halfway(const struct shutdown *shutdown)
{
    struct player player;
    player_start(&player, shutdown->script, PLAYER_SMALL_MEMORY);
    play(&player, shutdown->script, 0, shutdown->script->n_steps / 2);
    struct arena arena = {0};
    struct save_request request = {directory, shutdown->file_name, CHECKPOINT_SHUTDOWN};
    json_t *resume = resume_write(player.shard, &arena, &request);
    json_t *part =
        save_part(&player.shard->store, &request, &(struct task_progress){0}, &player.error);
    json_put(&part, "resume", resume);
    char *text = manifest_format(part, &player.error);
    require(text);
    add_seed(text, strlen(text));
    free(text);
    arena_free(&arena);
    player_stop(&player);
}

void set_up(void)
{
    directory = scratch_make(NULL);
    atexit(remove_directory);
    glob_t found;
    require(glob(SOURCE_DIR "/tests/data/*/*.safetensors", 0, NULL, &found) == 0);
    for (char **path = found.gl_pathv; *path; path++)
        require(symlink(*path, path_join(directory, basename(*path)).text) == 0);
    globfree(&found);
    add_seed_files(SOURCE_DIR "/tests/data/*/" MANIFEST_NAME);

    require(glob(SCRIPT_FILES, 0, NULL, &found) == 0 && found.gl_pathc <= MOST_SCRIPTS);
    for (unsigned i = 0; i < found.gl_pathc; i++) {
        snprintf(shutdowns[i].file_name, sizeof shutdowns[i].file_name, "script-%u", i);
        shutdowns[i].script = script_read(found.gl_pathv[i]);
        shut_down_halfway(&shutdowns[i]);
    }
    globfree(&found);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    srandom(seed);
    size_t mutated = pick(16) ? mutate_json(data, size, most) : 0;
    return mutated ? mutated : LLVMFuzzerMutate(data, size, most);
}

static struct manifest *parse(const char *text, size_t bytes)
{
    struct error error = {0};
    struct manifest *manifest = manifest_parse(text, bytes, &error);
    if (!manifest)
        require_cause(&error);
    return manifest;
}

/* As if every shard had given it as its part. */
static void merge(const char *text, uint32_t shard_count)
{
    size_t count = shard_count < MOST_PARTS ? shard_count : MOST_PARTS, bytes = strlen(text) + 1;
    char *parts = malloc(count * bytes);
    for (size_t i = 0; i < count; i++)
        memcpy(parts + i * bytes, text, bytes);
    struct error error = {0};
    struct agreement agreement = {0};
    char *merged = manifest_merge(parts, count * bytes, &agreement, &error);
    json_decref(agreement.saves);
    if (merged)
        manifest_free(parse(merged, strlen(merged)));
    else
        require_cause(&error);
    free(merged);
    free(parts);
}

static const Fuzz__Script *script_of(const struct manifest *manifest)
{
    static const Fuzz__Script none = FUZZ__SCRIPT__INIT;
    for (size_t i = 0; i < MOST_SCRIPTS && shutdowns[i].script; i++)
        for (uint32_t shard = 0; shard < manifest->shard_count; shard++)
            if (manifest->files[shard].name &&
                strcmp(manifest->files[shard].name, shutdowns[i].file_name) == 0)
                return shutdowns[i].script;
    return &none;
}

/* A start loads without verifying first, so that is done whatever verifying says. */
static void load(const struct manifest *manifest)
{
    const Fuzz__Script *script = script_of(manifest);
    struct player player;
    player_start(&player, script, PLAYER_SMALL_MEMORY);
    struct error error = {0};
    struct reader verifier = {directory, manifest, &(struct task_progress){0}}, reader = verifier;
    if (!load_verify(player.shard, &verifier, (struct load_choice){0}, true, &error))
        require_cause(&error);
    error = (struct error){0};
    bool loaded = load_apply(player.shard, &reader, (struct load_choice){0}, &error);
    if (!loaded || !resume_read(player.shard, &reader, &error))
        require_cause(&error);
    if (loaded)
        play(&player, script, script->n_steps / 2, script->n_steps);
    reader_close(&verifier);
    reader_close(&reader);
    player_stop(&player);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    manifest_free(parse((const char *)data, size));
    json_t *json = json_loadb((const char *)data, size, 0, NULL);
    json_object_del(json, "checksum");
    char *text = manifest_format(json, &(struct error){0});
    struct manifest *manifest = text ? parse(text, strlen(text)) : NULL;
    if (manifest) {
        merge(text, manifest->shard_count);
        load(manifest);
    }
    manifest_free(manifest);
    free(text);
    return 0;
}
