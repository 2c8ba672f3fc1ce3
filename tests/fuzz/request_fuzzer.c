/* An input is a script. No request of it may harm the shard, nor an invalid one or a reader's
 * change a variable, and all that it changes must be in its records.
 */
#include "server/checkpoint/resume.h"
#include "server/store/catalog.h"
#include "tests/fuzz/digest.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mirror.h"
#include "tests/fuzz/player.h"

void set_up(void)
{
    add_seed_files(SCRIPT_FILES);
}

static void play(struct player *player, const Fuzz__Step *step)
{
    struct store *store = &player->shard->store;
    player_prepare(player, step);
    uint64_t before = digest_of_variables(store);
    bool invalid = !player_send(player, step) && player->error.code == ERROR_INVALID;
    require(!(invalid || step->as_reader) || digest_of_variables(store) == before);
    require(mirror_agrees());
}

/* Whatever a shard has accepted, its manifest must be able to say. */
static void require_savable(struct shard *shard)
{
    for (struct variable_view view = {0};
         catalog_next(&shard->store, view.definition.name, &view);) {
        struct saved_variable saved = {view.definition, view.progress};
        json_t *json = description_write(&saved);
        require(json && description_read(json, &saved, &(struct error){0}));
        require(saved.progress.step == view.progress.step &&
                saved.progress.revision == view.progress.revision &&
                saved.progress.carried == view.progress.carried);
        json_decref(json);
    }
    struct arena arena = {0};
    json_t *resume = resume_write(shard, &arena, &(struct save_request){0});
    require(resume);
    json_decref(resume);
    arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Fuzz__Script *script = fuzz__script__unpack(NULL, size, data);
    if (!script)
        return 0;
    struct player player;
    player_start(&player, script, PLAYER_SMALL_MEMORY);
    mirror_start(player.shard);
    for (size_t i = 0; i < script->n_steps; i++)
        play(&player, script->steps[i]);
    require_savable(player.shard);
    mirror_stop();
    player_stop(&player);
    fuzz__script__free_unpacked(script, NULL);
    return 0;
}
