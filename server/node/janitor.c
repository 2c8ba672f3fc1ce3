#include "server/node/janitor.h"

#include "server/base/log.h"
#include "server/node/saves.h"

static const double SWEEP_SECONDS = 2;

static void sweep(struct janitor *janitor)
{
    struct view *view = roster_view(janitor->roster);
    struct member_save save;
    int shard = member_saves_sweep(janitor->settings, view, &save) ? (int)save.shard : NO_SHARD;
    view_release(view);
    if (atomic_exchange(&janitor->unused_save, shard) != shard && shard != NO_SHARD)
        log_warning("shard %d is being served without the save in %s, which may be later", shard,
                    member_save_path(janitor->settings, save).text);
}

static void *keep_sweeping(void *argument)
{
    struct janitor *janitor = argument;
    pthread_setname_np(pthread_self(), "paramd-saves");
    while (alarm_sleep(&janitor->alarm, SWEEP_SECONDS))
        if (roster_check(janitor->roster, &(struct error){0}))
            sweep(janitor);
    return NULL;
}

bool janitor_start(struct janitor *janitor)
{
    janitor->unused_save = NO_SHARD;
    alarm_init(&janitor->alarm);
    return !janitor->settings->data_dir[0] ||
           (janitor->has_thread =
                pthread_create(&janitor->thread, NULL, keep_sweeping, janitor) == 0);
}

void janitor_stop(struct janitor *janitor)
{
    if (!janitor->has_thread)
        return;
    alarm_stop(&janitor->alarm);
    pthread_join(janitor->thread, NULL);
}
