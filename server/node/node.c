#include "server/node/node.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/random_id.h"
#include "server/base/log.h"
#include "server/base/problems.h"
#include "server/checkpoint/owner.h"
#include "server/node/candidate.h"
#include "server/node/office.h"
#include "server/node/silence.h"
#include "server/node/standby.h"
#include "server/node/volume.h"

/* By then, nodes that have outlived a wiped etcd have said so there. */
static const double FOUNDING_WAIT_SECONDS = 3;
static const double ETCD_GRACE_SECONDS = 3; /* an election takes less */

struct node *node_new(const struct settings *settings, struct access *access)
{
    struct node *node = calloc(1, sizeof *node);
    if (!node || !(node->roster = roster_open(settings, access))) {
        free(node);
        return NULL;
    }
    node->settings = settings;
    node->access = access;
    node->janitor = (struct janitor){settings, node->roster};
    alarm_init(&node->alarm);
    return node;
}

/* A lone shard has no `cluster`, but its state is this node's to bring all the same. */
static bool was_lone_shard(const struct settings *settings)
{
    struct checkpoint_dir own =
        owner_shutdowns(settings->data_dir, (struct owner){settings->cluster_name});
    return settings->shards == 1 && settings->data_dir[0] && access(own.path.text, F_OK) == 0;
}

uint32_t node_join(struct node *node, double seconds_tried, struct error *error)
{
    const struct settings *settings = node->settings;
    struct founding founding = {VACANCY_NEW};
    if (volume_is_marked(settings))
        founding = (struct founding){VACANCY_SAVE};
    else if (settings->shard_count)
        founding = (struct founding){VACANCY_IMPORT, settings->cluster};
    else if (was_lone_shard(settings))
        founding = (struct founding){VACANCY_IMPORT, settings->advertise[0] ? &settings->advertise
                                                                            : &settings->listen};
    bool may_found = founding.vacancy != VACANCY_SAVE || seconds_tried >= FOUNDING_WAIT_SECONDS;
    struct error refusal = {0};
    may_found = may_found && member_saves_check_shards(settings, &refusal);
    if (!roster_join(node->roster, may_found ? &founding : NULL, error)) {
        *error = refusal.code && error->code == ERROR_NOT_FOUND ? refusal : *error;
        return 0;
    }
    struct view *view = roster_view(node->roster);
    uint32_t count = view->charter.map.shard_count;
    node->record.cluster_id = view->charter.id;
    if (settings->shards > 1 && settings->shards != count && view->charter.map.epoch == 1)
        log_warning("shards is %u, but the cluster exists, and has %u", settings->shards, count);
    view_release(view);
    return count;
}

static void on_news(void *context)
{
    struct node *node = context;
    pthread_mutex_lock(&node->alarm.mutex);
    node->has_news = true;
    pthread_cond_broadcast(&node->alarm.changed);
    pthread_mutex_unlock(&node->alarm.mutex);
}

/* A primary closes its streams right after it has changed the entry. */
static void on_stream_change(void *context)
{
    roster_look_soon(((struct node *)context)->roster);
    on_news(context);
}

bool node_prepare(struct node *node, struct shard *shard, uint64_t window_bytes,
                  struct error *error)
{
    const struct settings *settings = node->settings;
    node->shard = shard;
    duty_init(&node->duty, oplog_new(shard));
    node->standby = standby_new((struct standby_setup){shard, node->record.cluster_id,
                                                       settings->failure_timeout_seconds,
                                                       window_bytes, on_stream_change, node});
    node->report.own.shard = NO_SHARD;
    return (node->duty.log && node->standby) || fail_no_memory(error);
}

static void check_etcd(struct node *node)
{
    struct error error;
    bool was_down = problem_get(CHECK_ETCD_DOWN, &error);
    if (roster_check(node->roster, &error)) {
        if (was_down)
            log_info("etcd is back");
        problem_clear(CHECK_ETCD_DOWN);
    } else if (error.code == ERROR_MISMATCH ||
               clock_now() - roster_read_at(node->roster) > ETCD_GRACE_SECONDS) {
        if (!was_down)
            log_warning("there can be no failover for now: %s", error.message);
        problem_set(CHECK_ETCD_DOWN, "there can be no failover: %s", error.message);
    }
}

/*
 * A rolling update stops the next node once this one is ready. So it waits until every shard has
 * its copies again. Its own record shows that the view no longer has its predecessor as alive.
 */
static void check_readiness(struct node *node, const struct view *view)
{
    node->has_seen_whole |= view_member(view, &node->record.name) && view_is_whole(view) &&
                            roster_check(node->roster, &(struct error){0});
    node->is_ready = node->has_seen_whole && node->record.role != NODE_SYNCING;
}

static void step(struct node *node)
{
    if (node->is_leaving && !node->leaving_since) {
        node->leaving_since = clock_now();
        roster_look_soon(node->roster);
    }
    node->record.is_draining = node->is_drained || node->leaving_since > 0;
    node->record.unused_save = node->janitor.unused_save;
    struct view *view = roster_view(node->roster);
    struct node_report report = {node->record};
    if (!node->office)
        candidate_step(node, view);
    if (node->office) {
        node->record.role = NODE_PRIMARY;
        node->record.shard = (int)node->shard->store.config.shard;
        roster_publish(node->roster, &node->record);
        office_step(node, view, &report);
        if (!node->office && !node->has_finished) {
            report = (struct node_report){0};
            candidate_step(node, view);
        }
    }
    report.own = node->record;
    report.shard_count = view->charter.map.shard_count;
    report.wanted_shards = view->charter.wanted;
    for (uint32_t shard = 0; shard < report.shard_count; shard++)
        report.shards_down += !view_member(view, &view->entries[shard].primary);
    node->duty.map_stamp = view->stamp;
    check_readiness(node, view);
    view_release(view);
    check_etcd(node);
    pthread_mutex_lock(&node->alarm.mutex);
    node->report = report;
    pthread_mutex_unlock(&node->alarm.mutex);
}

static void *keep(void *argument)
{
    struct node *node = argument;
    pthread_setname_np(pthread_self(), "paramd-keeper");
    for (step(node); !node->has_finished; step(node))
        keeper_wait(node,
                    fmin(node->settings->failure_timeout_seconds / BEATS_A_TIMEOUT / 2, 0.05));
    standby_stop(node->standby);
    node->chores.finished(node->chores.context);
    return NULL;
}

bool node_start(struct node *node, const char *address, grpc_completion_queue *queue,
                struct chores chores, struct error *error)
{
    const struct settings *settings = node->settings;
    struct node_record *record = &node->record;
    node->chores = chores;
    mover_init(&node->mover, (struct move_site){node->shard, node->roster, settings, chores.connect,
                                                chores.context});
    *record =
        (struct node_record){{standby_look(node->standby).member},
                             "",
                             record->cluster_id,
                             random_id(),
                             node->volume = volume_id(settings),
                             NODE_SPARE,
                             NO_SHARD,
                             .is_busy = true,
                             .unused_save = NO_SHARD,
                             .timeout_ms = (int)lround(settings->failure_timeout_seconds * 1000)};
    snprintf(record->name.address, sizeof record->name.address, "%s", address);
    memcpy(record->zone, settings->zone, sizeof record->zone);
    pthread_mutex_lock(&node->alarm.mutex);
    node->report.own = *record;
    pthread_mutex_unlock(&node->alarm.mutex);
    node->has_thread =
        (node->feed = feed_new(settings, node->access, node->shard, &node->duty, queue)) &&
        roster_start(node->roster, record, on_news, node) && janitor_start(&node->janitor) &&
        pthread_create(&node->thread, NULL, keep, node) == 0;
    return node->has_thread || fail_no_memory(error);
}

void node_leave(struct node *node)
{
    node->must_hurry = atomic_exchange(&node->is_leaving, true);
    on_news(node);
}

bool node_wait(struct node *node, struct error *error)
{
    pthread_join(node->thread, NULL);
    *error = node->outcome;
    return !error->code;
}

bool node_hang_up(struct node *node)
{
    return feed_free(node->feed);
}

void node_free(struct node *node)
{
    if (!node)
        return;
    janitor_stop(&node->janitor);
    roster_close(node->roster, node->is_drained);
    standby_free(node->standby);
    oplog_free(node->duty.log);
    free(node);
}

bool node_shares_its_volume(struct node *node)
{
    struct view *view = roster_view(node->roster);
    bool shares = !view_other_volume(view, node->volume);
    view_release(view);
    return shares;
}

void node_report(struct node *node, struct node_report *report)
{
    pthread_mutex_lock(&node->alarm.mutex);
    *report = node->report;
    pthread_mutex_unlock(&node->alarm.mutex);
    report->is_drained = node->is_drained;
    report->own.is_draining |= report->is_drained;
    report->takeovers = node->takeovers;
    report->is_tidying = node->shard->store.is_moving || node->shard->store.is_untidy;
    report->is_settled &= !report->is_drained && node->switchover_term != report->term;
}
