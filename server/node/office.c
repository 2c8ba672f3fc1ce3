#include "server/node/office.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/base/log.h"
#include "server/base/problems.h"
#include "server/node/comparing.h"
#include "server/node/inspection.h"
#include "server/node/opener.h"
#include "server/node/standby.h"
#include "server/node/stop.h"
#include "server/shard/succession.h"

/* In failure-timeouts. */
static const double RECONNECTING = 3, CATCHING_UP = 2, LONG_REQUEST = 30;
static const double SHORT_BACKLOG_SECONDS = 0.03;

struct office {
    struct node *node;
    struct shard_entry entry;
    uint32_t shard;
    uint64_t term, life;
    struct crew crew;
    struct comparing comparing;
    double expire_holds_at; /* 0 once it has */
    double alone_since;     /* 0 while it has a standby, or wants none */
    double waiting_since;   /* for an heir to apply its backlog; or 0 */
    struct opener opener;
    struct planner *planner; /* on shard 0, while a move is wanted; else NULL */
};

/* The clients' connections close with it, and a supervisor starts it again as a spare. */
static _Noreturn void give_up(const char *why)
{
    log_error("%s; exiting", why);
    log_flush();
    _exit(EXIT_FAILURE);
}

static void begin_storage(struct office *office)
{
    if (!opener_begin(&office->opener, office->node))
        give_up("it cannot start a thread");
}

static void end_storage(struct office *office)
{
    if (!opener_end(&office->opener,
                    LONG_REQUEST * office->node->settings->failure_timeout_seconds))
        give_up("its requests are stuck");
}

static void end_planning(struct office *office)
{
    planner_free(office->planner);
    office->planner = NULL;
}

static void begin_serving(struct office *office)
{
    struct node *node = office->node;
    shard_take_over(node->shard);
    if (!node->chores.begin(node->chores.context))
        give_up("it cannot start a thread");
    duty_begin(&node->duty);
    office->expire_holds_at = clock_now() + RECONNECTING * node->settings->failure_timeout_seconds;
    begin_storage(office);
}

/* After this nothing changes the shard. Replies that wait may still go. */
static void end_serving(struct office *office)
{
    struct node *node = office->node;
    if (!duty_end(&node->duty, feed_is_stuck(node->feed)
                                   ? 0
                                   : LONG_REQUEST * node->settings->failure_timeout_seconds))
        give_up("its requests are stuck");
    end_storage(office);
    end_planning(office);
    mover_stand_down(&node->mover);
    comparing_cancel(&office->comparing);
    node->chores.end(node->chores.context);
    shard_stand_down(node->shard);
}

void office_begin(struct node *node, const struct shard_entry *entry, struct succession from)
{
    struct office *office = node->office = calloc(1, sizeof *office);
    if (!office)
        give_up("out of memory");
    office->node = office->crew.node = node;
    office->entry = *entry;
    office->life = entry->life;
    Peer__Greeting *greeting = &office->crew.greeting;
    peer__greeting__init(greeting);
    greeting->cluster = node->record.cluster_id;
    greeting->shard = office->shard = node->shard->store.config.shard;
    greeting->term = office->term = entry->term;
    greeting->base_term = from.term;
    greeting->base_position = from.position;

    oplog_begin(node->duty.log, from.position, feed_send, node->feed);
    for (size_t i = 0; i < entry->standby_count; i++)
        if (!crew_keep(&office->crew, &entry->standbys[i], true))
            give_up("out of memory");
    for (size_t i = 0; from.before && i < from.before->standby_count; i++)
        if (!entry_lists(entry, from.before->standbys[i].id))
            crew_keep(&office->crew, &from.before->standbys[i], false);
    begin_serving(office);
    log_set_shard((int)office->shard);
    log_announce("primary of shard %u, in term %" PRIu64, office->shard, office->term);
}

/* It gives the log's last position. */
static uint64_t end_office(struct office *office)
{
    static const enum check of_a_primary[] = {
        CHECK_SAVE_FAILED,       CHECK_SAVE_OLD,          CHECK_DISK_LOW,
        CHECK_AFTER_SAVE_FAILED, CHECK_NOT_FINITE,        CHECK_REMOTE_FAILED,
        CHECK_REMOTE_BEHIND,     CHECK_NO_STANDBY,        CHECK_DATA_DIR_NOT_SHARED,
        CHECK_SAVE_UNUSED,       CHECK_NODE_MISCONFIGURED};
    struct node *node = office->node;
    uint64_t position = oplog_end(node->duty.log);
    crew_dismiss(&office->crew);
    for (size_t i = 0; i < sizeof of_a_primary / sizeof *of_a_primary; i++)
        problem_clear(of_a_primary[i]);
    free(office);
    node->office = NULL;
    return position;
}

/* Its copy may have changes that the successor lacks, none of which it has acknowledged. */
static void step_down(struct office *office)
{
    struct node *node = office->node;
    if (office->entry.life != office->life || !office->entry.version)
        log_info("shard %u has been removed, so this node is a spare", office->shard);
    else
        log_warning("it has been replaced as primary of shard %u, and gives up its copy",
                    office->shard);
    oplog_end(node->duty.log);
    end_serving(office);
    end_office(office);
    standby_wipe(node->standby);
}

static bool wait_until_level(struct office *office)
{
    struct node *node = office->node;
    for (double end = clock_now() + node->settings->failure_timeout_seconds; clock_now() < end;
         usleep(200))
        if (oplog_is_level(node->duty.log))
            return true;
    return false;
}

/* It serves nothing until the entry has changed, since the swap may be made at any time until then.
 */
static bool swap_until_settled(struct office *office, struct shard_entry *next)
{
    struct node *node = office->node;
    struct error error;
    for (struct shard_entry present = office->entry; present.version == office->entry.version;
         roster_entry(node->roster, office->shard, &office->entry)) {
        if (roster_swap(node->roster, office->shard, &present, next, &error))
            continue;
        log_warning("requests wait, since a switchover is in doubt: %s", error.message);
        if (keeper_is_out_of_time(node))
            return false;
        keeper_wait(node, node->settings->failure_timeout_seconds / 4);
    }
    return true;
}

static void retire(struct office *office)
{
    struct node *node = office->node;
    bool is_final = true;
    for (size_t i = 0; i < office->crew.count; i++)
        is_final &= !office->crew.hands[i].is_required;
    end_office(office);
    keeper_save_and_finish(node, is_final);
}

/* It stays a standby even if it is leaving, so that the shard has two copies until the heir serves.
 */
static void hand_over(struct office *office, const struct hand *heir)
{
    struct node *node = office->node;
    struct shard_entry next = office->entry;
    for (size_t i = 0; i < next.standby_count; i++)
        if (next.standbys[i].id == heir->name.id)
            next.standbys[i] = next.primary;
    next.primary = heir->name;
    next.term++;
    next.is_planned = true;

    /* These two may take a while, so clients are served meanwhile. */
    end_planning(office);
    end_storage(office);
    end_serving(office);
    if (wait_until_level(office) && !swap_until_settled(office, &next)) {
        retire(office);
    } else if (office->entry.primary.id == node->record.name.id) {
        log_warning("the switchover to %s did not work, so it serves again", next.primary.address);
        begin_serving(office);
    } else if (entry_lists(&office->entry, node->record.name.id)) {
        log_info("handed shard %u over to %s", office->shard, office->entry.primary.address);
        uint64_t term = office->term;
        standby_resume(node->standby, term, end_office(office));
    } else {
        step_down(office);
    }
}

static void expire_holds(struct office *office)
{
    struct shard *shard = office->node->shard;
    if (!office->expire_holds_at || clock_now() < office->expire_holds_at ||
        pthread_rwlock_tryrdlock(&shard->gate.lock) != 0)
        return;
    shard_expire_absent(shard);
    pthread_rwlock_unlock(&shard->gate.lock);
    office->expire_holds_at = 0;
}

static void fill_report(struct office *office, const struct view *view, struct node_report *report)
{
    struct crew *crew = &office->crew;
    report->term = office->term;
    report->failovers = office->entry.failovers;
    report->wanted = view->charter.standbys;
    if ((report->is_planning = office->planner))
        report->move = planner_progress(office->planner);
    report->is_settled = !crew_is_growing(crew) && !report->own.is_draining &&
                         office->node->switchover_term != office->term;
    for (; report->link_count < crew->count; report->link_count++) {
        const struct hand *hand = &crew->hands[report->link_count];
        const struct link_state *state = &hand->state;
        struct link_report *link = &report->links[report->link_count];
        *link = (struct link_report){"",
                                     hand->is_listed,
                                     hand->is_draining || state->is_leaving,
                                     state->log.lag_bytes,
                                     state->log.lag_seconds,
                                     state->filled_bytes,
                                     state->total_bytes};
        memcpy(link->address, hand->name.address, sizeof link->address);
        report->standbys += hand->is_listed;
        report->is_settled &=
            hand->is_listed && !link->is_draining && state->is_answering && !state->failure.code;
    }
    report->is_settled &= report->standbys == report->wanted;
    if (report->standbys || !report->wanted)
        office->alone_since = 0;
    else if (!office->alone_since)
        office->alone_since = clock_now();
    report->seconds_without_standby =
        office->alone_since > 0 ? clock_now() - office->alone_since : 0;
    if (report->standbys >= report->wanted) {
        crew->problem = (struct error){0};
        problem_clear(CHECK_NO_STANDBY);
        return;
    }
    report->standby_problem = crew->problem;
    problem_set(CHECK_NO_STANDBY, "it has %u of its %u standbys, and %s%s%s", report->standbys,
                report->wanted, crew_is_growing(crew) ? "is filling one" : "no spare to fill",
                crew->problem.code ? "; it last gave up " : "", crew->problem.message);
}

/* Clients would wait while the heir applies its backlog. Under a heavy load that never ends. */
static bool has_caught_up(struct office *office, const struct hand *heir)
{
    if (!heir || !office->waiting_since)
        office->waiting_since = heir ? clock_now() : 0;
    return heir &&
           (heir->state.backlog_seconds < SHORT_BACKLOG_SECONDS ||
            clock_now() > office->waiting_since +
                              CATCHING_UP * office->node->settings->failure_timeout_seconds);
}

/* The storage is opened anew after a switch, and no save may begin with the old one meanwhile. */
static void conclude_move(struct office *office, enum move_outcome outcome)
{
    struct node *node = office->node;
    if (outcome == OUTCOME_SWITCH)
        node->duty.storage = NULL;
    if (!mover_conclude(&node->mover, outcome) || outcome != OUTCOME_SWITCH)
        return;
    end_storage(office);
    begin_storage(office);
}

static void tend_planner(struct office *office, const struct charter *charter)
{
    if (office->planner && planner_has_ended(office->planner))
        end_planning(office);
    if (!office->planner && office->shard == 0 && charter->wanted != charter->map.shard_count)
        office->planner = planner_start(&office->node->mover.site);
}

/* False if the map has changed without this shard, which only an etcd that went back allows. */
static bool follow_move(struct office *office, const struct view *view)
{
    struct node *node = office->node;
    enum move_outcome outcome = mover_review(&node->mover, view);
    if (outcome != OUTCOME_OPEN)
        conclude_move(office, outcome);
    tend_planner(office, &view->charter);
    return view->charter.map.epoch <= node->shard->store.config.map.epoch ||
           mover_is_prepared(&node->mover);
}

void office_step(struct node *node, const struct view *view, struct node_report *report)
{
    struct office *office = node->office;
    struct crew *crew = &office->crew;
    roster_entry(node->roster, office->shard, &office->entry);
    if (office->entry.primary.id != node->record.name.id) {
        step_down(office);
        return;
    }
    if (office->shard >= view->charter.shard_count) /* that view is older than the entry */
        return;
    if (!follow_move(office, view)) {
        end_serving(office);
        retire(office);
        error_set(&node->outcome, ERROR_MISMATCH,
                  "etcd has a later map of partitions than its copy of the shard");
        return;
    }
    if (!feed_is_stuck(node->feed)) {
        crew_tend(crew, view, &office->entry);
        comparing_tend(&office->comparing, crew);
        expire_holds(office);
    }
    inspection_run(node->settings, &node->record, view);
    fill_report(office, view, report);

    const struct hand *heir = crew_heir(crew);
    const struct node_record *published = view_member(view, &node->record.name);
    bool is_wanted = node->record.is_draining || node->switchover_term == office->term;
    bool has_etcd = roster_check(node->roster, &(struct error){0});
    bool has_no_prospect =
        published && published->is_draining && !crew->count && !crew_is_growing(crew);
    if (has_caught_up(office, is_wanted ? heir : NULL) && has_etcd && !feed_is_stuck(node->feed) &&
        !node->must_hurry) {
        node->switchover_term = 0;
        hand_over(office, heir);
    } else if (node->is_leaving && ((has_no_prospect && !mover_is_prepared(&node->mover)) ||
                                    keeper_is_out_of_time(node))) {
        end_serving(office);
        wait_until_level(office);
        retire(office);
    }
}
