#include "server/housekeeping.h"

#include <stdlib.h>

#include "client/lib/api/edit.h"
#include "common/alarm.h"
#include "server/base/log.h"
#include "server/rpc/audit.h"
#include "server/shard/edits.h"
#include "server/shard/groups.h"
#include "server/shard/pending_edits.h"
#include "server/shard/removal.h"
#include "server/shard/tidying.h"

static const double SWEEP_SECONDS = 0.1, TIDYING_PAUSE_SECONDS = 0.005;
static const double SETTLE_SECONDS = 0.2, SETTLE_RETRY_SECONDS = 1, SETTLE_TIMEOUT_SECONDS = 5;

/* Each has its own thread, since a sweep may wait for requests, and settling for other shards. */
struct housekeeping {
    struct shard *shard;
    struct self_caller *self;
    struct alarm alarm;
    pthread_t threads[3];
    size_t thread_count;
};

/* Like a request, it keeps out of the way of a restore or a switch. */
static void *sweep(void *argument)
{
    struct housekeeping *housekeeping = argument;
    struct shard *shard = housekeeping->shard;
    for (double pause = SWEEP_SECONDS; alarm_sleep(&housekeeping->alarm, pause);) {
        pause = SWEEP_SECONDS;
        pthread_rwlock_rdlock(&shard->gate.lock);
        if (shard->gate.state == GATE_OPEN && !shard->barrier.is_raised) {
            shard_sweep(shard);
            if (shard_tidy(shard))
                pause = TIDYING_PAUSE_SECONDS;
        }
        pthread_rwlock_unlock(&shard->gate.lock);
        audit_count_unlogged(false);
    }
    return NULL;
}

static void *review_groups(void *argument)
{
    struct housekeeping *housekeeping = argument;
    double pause;
    do {
        struct news news;
        audit_begin(&news);
        pause = shard_review_groups(housekeeping->shard);
        audit_end(&news, NULL);
    } while (alarm_sleep(&housekeeping->alarm, pause));
    return NULL;
}

/* Shard 0 can undo its own part with no call, and so even if it cannot reach the others. */
static uint64_t find_abandoned(struct shard *shard, uint64_t after)
{
    if (!shard->store.may_have_edits)
        return 0;
    struct edit_result result = {EDIT_DONE};
    pthread_rwlock_rdlock(&shard->gate.lock);
    pthread_mutex_lock(&shard->editing.mutex);
    uint64_t id = shard->gate.state == GATE_OPEN && !shard->barrier.is_raised
                      ? shard_abandoned_edit(shard, after)
                      : 0;
    if (id && shard->store.config.shard == 0)
        shard_edit(shard, &(struct edit_request){id, EDIT_DECIDE}, &result, &(struct error){0});
    pthread_mutex_unlock(&shard->editing.mutex);
    pthread_rwlock_unlock(&shard->gate.lock);
    if (result.state == EDIT_UNDONE)
        log_info("undid a growth, renaming or copy whose client has gone");
    return result.state == EDIT_DONE ? id : 0;
}

static bool is_stopping(void *housekeeping)
{
    return ((struct housekeeping *)housekeeping)->alarm.stopped;
}

static void *settle_edits(void *argument)
{
    struct housekeeping *housekeeping = argument;
    struct paramd_connect_options options = {SETTLE_TIMEOUT_SECONDS, .lazy = true,
                                             .interrupted = is_stopping,
                                             .interrupted_context = housekeeping};
    uint64_t id = 0, warned_of = 0;
    while (alarm_sleep(&housekeeping->alarm, id ? SETTLE_RETRY_SECONDS : SETTLE_SECONDS)) {
        if (!(id = find_abandoned(housekeeping->shard, id)))
            continue;
        paramd_client *client;
        struct paramd_error error;
        bool ok = !self_connect(housekeeping->self, options, &client, &error) &&
                  !edit_settle(client, id, &error);
        paramd_close(client);
        if (!ok && id != warned_of && !housekeeping->alarm.stopped)
            log_warning(
                "a growth, renaming or copy whose client has gone cannot be settled yet: %s",
                error.message);
        warned_of = ok ? warned_of : id;
    }
    return NULL;
}

static bool start_thread(struct housekeeping *housekeeping, void *(*run)(void *))
{
    bool started = pthread_create(&housekeeping->threads[housekeeping->thread_count], NULL, run,
                                  housekeeping) == 0;
    housekeeping->thread_count += started;
    return started;
}

struct housekeeping *housekeeping_start(struct shard *shard, struct self_caller *self)
{
    struct housekeeping *housekeeping = malloc(sizeof *housekeeping);
    if (!housekeeping)
        return NULL;
    *housekeeping = (struct housekeeping){shard, self};
    alarm_init(&housekeeping->alarm);
    if (start_thread(housekeeping, sweep) && start_thread(housekeeping, settle_edits) &&
        (shard->store.config.shard != 0 || start_thread(housekeeping, review_groups)))
        return housekeeping;
    housekeeping_stop(housekeeping);
    return NULL;
}

void housekeeping_stop(struct housekeeping *housekeeping)
{
    if (!housekeeping)
        return;
    alarm_stop(&housekeeping->alarm);
    while (housekeeping->thread_count)
        pthread_join(housekeeping->threads[--housekeeping->thread_count], NULL);
    audit_count_unlogged(true);
    free(housekeeping);
}
