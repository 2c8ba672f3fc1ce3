/* An input is a script. No request of it may harm the shard, nor an invalid one or a reader's
 * change a variable, and all that it changes must be in its records.
 */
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
    mirror_stop();
    player_stop(&player);
    fuzz__script__free_unpacked(script, NULL);
    return 0;
}
