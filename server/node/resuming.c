#include "server/node/resuming.h"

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
