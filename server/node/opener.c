#include "server/node/opener.h"

#include "server/base/log.h"
#include "server/base/problems.h"
#include "server/checkpoint/jobs.h"
#include "server/checkpoint/start.h"

static const double RETRY_SECONDS = 5;

static bool try_storage(struct opener *opener, struct error *error)
{
    const struct settings *settings = opener->node->settings;
    struct shard *shard = opener->node->shard;
    struct storage *storage = &opener->storage;
    struct owner owner = {settings->cluster_name, shard->store.config.shard, true};
    if (storage_open(storage, settings, owner, opener->shard_count, error) &&
        data_dir_take_up(&storage->dir, shard, error) &&
        data_dir_mark_serving(&storage->dir, shard, error) &&
        storage_start(storage, settings, shard, error))
        return true;
    storage_close(storage);
    return false;
}

static void *open_storage(void *argument)
{
    struct opener *opener = argument;
    struct node *node = opener->node;
    struct error error;
    while (!try_storage(opener, &error)) {
        problem_set(CHECK_SAVE_FAILED, "its data directory cannot be used: %s", error.message);
        log_error("its data directory cannot be used: %s", error.message);
        if (!alarm_sleep(&opener->alarm, RETRY_SECONDS))
            return NULL;
    }
    opener->has_storage = true;
    if (node->shard->store.jobs.count &&
        !jobs_write_file(&opener->storage.dir.shutdowns, node->shard, &error))
        log_warning("%s", error.message);
    node->duty.storage = &opener->storage; /* only now can a request change the jobs */
    if (node->shard->store.config.shard == 0)
        node->chores.begin_timed_saves(node->chores.context);
    return NULL;
}

bool opener_begin(struct opener *opener, struct node *node)
{
    const struct store *store = &node->shard->store;
    *opener = (struct opener){node, store->config.map.shard_count};
    alarm_init(&opener->alarm);
    return !node->settings->data_dir[0] || !store_is_in_map(store) ||
           (opener->has_thread = pthread_create(&opener->thread, NULL, open_storage, opener) == 0);
}

bool opener_end(struct opener *opener, double seconds)
{
    struct node *node = opener->node;
    if (!opener->has_thread)
        return true;
    alarm_stop(&opener->alarm);
    pthread_join(opener->thread, NULL);
    node->chores.end_timed_saves(node->chores.context);
    if (!duty_withdraw_storage(&node->duty, seconds))
        return false;
    if (opener->has_storage)
        storage_close(&opener->storage);
    opener->has_thread = opener->has_storage = false;
    return true;
}
