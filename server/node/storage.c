#include "server/node/storage.h"

#include "server/base/descriptors.h"
#include "server/remote/remote.h"

bool storage_open(struct storage *storage, const struct settings *settings, struct owner who,
                  uint32_t shard_count, struct error *error)
{
    *storage = (struct storage){0};
    return data_dir_open(&storage->dir, settings->data_dir, who, error) &&
           (!settings->checkpoint_remote[0] ||
            (storage->remote = remote_open(settings, &storage->dir, shard_count, error)));
}

bool storage_start(struct storage *storage, const struct settings *settings, struct shard *shard,
                   struct error *error)
{
    if (storage->remote && !remote_start(storage->remote, shard, error))
        return false;
    struct after_save after = {settings->after_save, shard->store.config.shard,
                               descriptors_given_limit()};
    storage->runner =
        runner_new((struct task_context){shard, &storage->dir, settings->keep, after});
    return storage->runner || fail_no_memory(error);
}

void storage_close(struct storage *storage)
{
    runner_free(storage->runner);
    remote_free(storage->remote);
    data_dir_close(&storage->dir);
}
