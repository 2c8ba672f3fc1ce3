#include "server/node/resuming.h"

#include <stdio.h>

#include "common/random_id.h"
#include "server/base/log.h"
#include "server/checkpoint/start.h"
#include "server/node/storage.h"
#include "server/shard/history.h"
#include "server/shard/restore.h"

static bool hold_map(struct charter *draft, void *context, struct error *error)
{
    draft->attempt = 0;
    return draft->map.epoch == *(const uint64_t *)context ||
           fail(error, ERROR_CONFLICT, "partitions have just been moved");
}

bool resuming_hold_map(struct roster *roster, uint64_t epoch, struct error *error)
{
    return roster_edit_charter(roster, hold_map, &epoch, error);
}

static bool put_map(struct charter *draft, void *context, struct error *error)
{
    (void)error;
    const struct cluster_map *map = context;
    if (draft->map.epoch >= map->epoch)
        return true;
    for (uint32_t shard = draft->map.shard_count; shard < map->shard_count; shard++)
        draft->lives[shard] = 0;
    draft->map = *map;
    draft->shard_count = draft->wanted = map->shard_count;
    draft->attempt = draft->switched = 0;
    draft->vacancy = VACANCY_SAVE;
    return true;
}

bool resuming_put_map(struct roster *roster, const struct settings *settings,
                      struct member_save save, struct error *error)
{
    struct cluster_map map;
    return member_save_read_map(settings, save, &map, error) &&
           roster_edit_charter(roster, put_map, &map, error);
}

/* The directory may know nothing of the primary that was lost, so the loss is declared here. */
static void declare_loss(struct shard *shard)
{
    struct shard_history history;
    shard_history(shard, &history);
    char how[HISTORY_BYTES];
    snprintf(how, sizeof how, "%s", shard->gate.history);
    shard_open(shard, random_id(), "%s",
               how[0] ? how
                      : "it has been recovered with no state; create the variables again to go on");
    if (history.known.loss.time_us)
        return;
    history.known.loss =
        loss_of(shard->store.config.shard, "it was recovered after all of its copies were lost");
    shard_set_history(shard, &history.known, NULL);
    shard->past.own_loss = history.known.loss;
    log_loss(history.known.loss);
}

bool shard_load_newest(const struct settings *settings, struct shard *shard, bool is_recovery,
                       struct error *error)
{
    const struct store_config *config = &shard->store.config;
    bool ok = true;
    if (settings->data_dir[0]) {
        struct storage storage;
        ok = storage_open(&storage, settings,
                          (struct owner){settings->cluster_name, config->shard, is_recovery},
                          config->map.shard_count, error) &&
             data_dir_load(&storage.dir, shard, error);
        storage_close(&storage);
    }
    if (ok && is_recovery)
        declare_loss(shard);
    return ok;
}
