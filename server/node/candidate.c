#include "server/node/candidate.h"

#include <string.h>
#include <unistd.h>

#include "server/base/log.h"
#include "server/checkpoint/data_dir.h"
#include "server/node/office.h"
#include "server/node/resuming.h"
#include "server/node/standby.h"
#include "server/node/stop.h"
#include "server/store/catalog.h"

static const double SEARCH_SECONDS = 1, CLAIM_RETRY_SECONDS = 10, PASSED_OVER_SECONDS = 3;
static const double RECOVERY_WAIT_SECONDS = 1.5; /* for a node that has a save to come first */

static void set_role(struct node *node, enum node_role role, int shard, bool is_busy)
{
    node->record.role = role;
    node->record.shard = shard;
    node->record.is_busy = is_busy;
    log_set_shard(shard);
    roster_publish(node->roster, &node->record);
}

static void wait_out(double lease_time)
{
    for (double left; (left = lease_time - lease_clock()) > 0;)
        usleep((useconds_t)(left * 1e6) + 1);
}

/* With no standbys, since they may lack what this member has, or have what it lacks. */
static struct shard_entry entry_of_successor(const struct node *node,
                                             const struct shard_entry *entry)
{
    return (struct shard_entry){
        .term = entry->term + 1, entry->life, entry->failovers, .primary = node->record.name};
}

static void wipe(struct node *node)
{
    standby_stop(node->standby);
    standby_wipe(node->standby);
    node->record.name.id = standby_look(node->standby).member;
    node->last_listed.standby_count = 0;
    set_role(node, NODE_SPARE, NO_SHARD, true);
}

/* False if another has come first. It does not return while the swap is in doubt, unless to stop.
 */
static bool swap_in(struct node *node, uint32_t shard, const struct shard_entry *present,
                    const struct member_save *save, struct shard_entry *now)
{
    struct shard_entry next = entry_of_successor(node, present);
    if (save && save->version > present->version) { /* etcd has gone back, and clients have not */
        next.term = save->term + 1;
        next.version = save->version + 1;
    }
    struct error error;
    for (*now = *present; now->version == present->version && !keeper_is_out_of_time(node);
         roster_entry(node->roster, shard, now))
        if (!roster_swap(node->roster, shard, present, &next, &error))
            keeper_wait(node, node->settings->failure_timeout_seconds / 4);
    return now->primary.id == node->record.name.id;
}

/* A start after this must not take the directory's last save for the latest state. */
static bool mark_serving(struct node *node, struct error *error)
{
    const struct settings *settings = node->settings;
    struct data_dir dir;
    return !settings->data_dir[0] || !store_is_in_map(&node->shard->store) ||
           (data_dir_open(
                &dir, settings->data_dir,
                (struct owner){settings->cluster_name, node->shard->store.config.shard, true},
                error) &&
            data_dir_mark_serving(&dir, node->shard, error));
}

/* A new shard has found a checkpoint of its cluster, so some node may have a later state. */
static void await_save(struct node *node, uint32_t shard, const struct shard_entry *entry)
{
    struct shard_entry next = *entry;
    next.vacancy = VACANCY_SAVE;
    log_warning("shard %u has run before, so it waits for the node with its last save, or for "
                "`paramctl recover %u`",
                shard, shard);
    if (!roster_swap(node->roster, shard, entry, &next, &(struct error){0}))
        log_debug("another node has come first, or etcd is down");
    node->next_claim = clock_now() + SEARCH_SECONDS;
    wipe(node);
}

/* A shard that is being added begins empty. ERROR_CONFLICT means that it is worth trying again. */
static bool load(struct node *node, const struct view *view, const struct member_save *save,
                 struct error *error)
{
    struct shard *shard = node->shard;
    bool recovers = view->entries[shard->store.config.shard].vacancy == VACANCY_RECOVERY;
    if (!store_is_in_map(&shard->store))
        return true;
    if ((save || recovers) && !resuming_hold_map(node->roster, view->charter.map.epoch, error)) {
        error->code = ERROR_CONFLICT;
        return false;
    }
    return save ? member_save_load(node->settings, shard, *save, error)
                : shard_load_newest(node->settings, shard, recovers, error);
}

/* It loads before it swaps, so that a load which fails leaves the shard to another node. */
static void claim(struct node *node, const struct view *view, uint32_t shard,
                  const struct member_save *save)
{
    const struct settings *settings = node->settings;
    const struct shard_entry *entry = &view->entries[shard];
    standby_stop(node->standby);
    store_place(&node->shard->store, &view->charter.map, shard);
    set_role(node, NODE_SYNCING, (int)shard, false);
    /* A standby's save may be from a moment ago, and its primary may be answering pulls on its
     * word. */
    double promise_ends = save && save->member != entry->primary.id && !entry->vacancy
                              ? lease_clock() + settings->failure_timeout_seconds
                              : 0;
    struct error error;
    struct shard_entry now;
    if (!load(node, view, save, &error)) {
        error_prefix(&error, "cannot take up shard %u", shard);
        bool has_rival = error.code == ERROR_CONFLICT; /* which is loading it from there too */
        node->next_claim = clock_now() + (has_rival ? SEARCH_SECONDS : CLAIM_RETRY_SECONDS);
        /* The plan would choose it again and again. A save may suit another node, and can wait. */
        node->has_finished = !save && !has_rival;
        if (node->has_finished)
            node->outcome = error;
        else
            log_warning("%s", error.message);
        wipe(node);
    } else if (entry->vacancy == VACANCY_NEW && !node->shard->past.resumed_incarnation &&
               catalog_count(&node->shard->store)) {
        await_save(node, shard, entry);
    } else if (!swap_in(node, shard, entry, save, &now)) {
        wipe(node);
    } else {
        if (save)
            member_save_retire(settings, *save, true);
        if (!mark_serving(node, &error))
            log_error("%s", error.message);
        wait_out(promise_ends);
        office_begin(node, &now, (struct succession){0});
    }
}

static void put_map_back(struct node *node, struct member_save save)
{
    struct error error;
    if (resuming_put_map(node->roster, node->settings, save, &error))
        log_warning("etcd had lost the map of partitions, and now has that of %s",
                    member_save_path(node->settings, save).text);
    else
        log_warning("cannot give etcd the map of partitions: %s", error.message);
    node->next_claim = clock_now() + SEARCH_SECONDS;
}

static void resume(struct node *node, const struct view *view)
{
    struct member_save save = node->save;
    if (save.shard < view->charter.shard_count && view_has_copy(view, &view->entries[save.shard]))
        return;
    /* The view is later than the search. */
    node->has_save = member_save_find(node->settings, view, &node->save);
    if (!node->has_save || node->save.member != save.member || node->save.epoch != save.epoch)
        return;
    if (save.epoch > view->charter.map.epoch) {
        put_map_back(node, save);
        return;
    }
    int lock = member_save_lock(node->settings, save);
    if (lock < 0)
        return;
    bool recovers = view->entries[save.shard].vacancy == VACANCY_RECOVERY;
    if (recovers) /* it may be stale, so it only competes with the checkpoints */
        member_save_retire(node->settings, save, false);
    claim(node, view, save.shard, recovers ? NULL : &save);
    close(lock);
    node->has_save = false;
    node->next_search = 0;
}

static int find_vacancy(struct node *node, const struct view *view)
{
    for (uint32_t shard = 0; shard < view->charter.shard_count; shard++)
        if (view->entries[shard].vacancy == VACANCY_IMPORT &&
            strcmp(view->entries[shard].primary.address, node->record.name.address) == 0)
            return (int)shard;
    const struct node_record *own = view_member(view, &node->record.name);
    struct plan plan;
    plan_make(view, NULL, 0, &plan);
    int shard = own ? plan.shards[own - view->nodes] : NO_SHARD;
    enum vacancy vacancy = shard == NO_SHARD ? VACANCY_NONE : view->entries[shard].vacancy;
    if (vacancy != VACANCY_RECOVERY || !node->recovery_since)
        node->recovery_since = vacancy == VACANCY_RECOVERY ? clock_now() : 0;
    return vacancy && clock_now() >=
                          node->recovery_since + (node->recovery_since ? RECOVERY_WAIT_SECONDS : 0)
               ? shard
               : NO_SHARD;
}

static bool lacks_a_primary(const struct view *view)
{
    for (uint32_t shard = 0; shard < view->charter.map.shard_count; shard++)
        if (!view_member(view, &view->entries[shard].primary))
            return true;
    return false;
}

/*
 * False unless it has a static shard's last state. It is then nobody's standby. Another node that
 * shares the directory may be taking that state up, which takes a moment after the swap.
 */
static bool bring_static_save(struct node *node, const struct view *view)
{
    int shard = node->lacks_static_save ? NO_SHARD : static_save_find(node->settings);
    if ((node->lacks_static_save = shard == NO_SHARD))
        return false;
    const struct shard_entry *entry =
        (uint32_t)shard < view->charter.map.shard_count ? &view->entries[shard] : NULL;
    bool is_anothers = entry && entry->vacancy == VACANCY_IMPORT &&
                       strcmp(entry->primary.address, node->record.name.address) != 0;
    set_role(node, NODE_SPARE, NO_SHARD, true);
    if (entry && entry->vacancy) {
        if (!is_anothers && clock_now() >= node->next_claim &&
            roster_check(node->roster, &(struct error){0}))
            claim(node, view, (uint32_t)shard, NULL);
    } else if (!node->passed_over_since) {
        node->passed_over_since = clock_now();
    } else if ((node->has_finished = clock_now() > node->passed_over_since + PASSED_OVER_SECONDS)) {
        error_set(&node->outcome, ERROR_MISMATCH,
                  "it has the state of static shard %d, but the cluster in etcd was founded "
                  "without that; stop the other "
                  "nodes, delete the keys under %s/ in etcd, and start this one first",
                  shard, node->settings->cluster_name);
    }
    return true;
}

static void step_as_spare(struct node *node, const struct view *view)
{
    node->has_finished = node->is_leaving && standby_set_open(node->standby, false);
    if (node->record.is_draining) {
        standby_set_open(node->standby, false);
        set_role(node, NODE_SPARE, NO_SHARD, false);
        return;
    }
    if (bring_static_save(node, view))
        return;
    if (clock_now() >= node->next_search) {
        bool is_needed = lacks_a_primary(view);
        node->has_save = is_needed && member_save_find(node->settings, view, &node->save);
        node->next_search = is_needed ? clock_now() + SEARCH_SECONDS : 0;
    }
    /* One that has a shard's save keeps itself free for that. */
    if (!standby_set_open(node->standby, !node->has_save))
        return;
    set_role(node, NODE_SPARE, NO_SHARD, node->has_save);
    if (clock_now() < node->next_claim || !roster_check(node->roster, &(struct error){0}))
        return;
    int shard = node->has_save ? NO_SHARD : find_vacancy(node, view);
    if (node->has_save)
        resume(node, view);
    else if (shard != NO_SHARD && standby_set_open(node->standby, false))
        claim(node, view, (uint32_t)shard, NULL);
}

static void promote(struct node *node, const struct shard_entry *entry)
{
    struct standby_state state = standby_stop(node->standby);
    if (state.has_failed) {
        wipe(node);
        return;
    }
    if (!entry->is_planned) {
        log_warning("taking over shard %u from %s, which has fallen silent", state.shard,
                    node->last_listed.primary.address);
        node->takeovers++;
        wait_out(state.promise_ends);
    }
    office_begin(node, entry,
                 (struct succession){state.term, state.position,
                                     entry->is_planned ? NULL : &node->last_listed});
}

/*
 * It goes on acknowledging while the swap is in doubt, or two sound nodes would hang for as long as
 * etcd is down. That is safe, since it keeps its last promise before it serves.
 */
static void try_takeover(struct node *node, uint32_t shard, const struct shard_entry *entry)
{
    struct shard_entry next = entry_of_successor(node, entry);
    next.failovers++;
    struct error error;
    if (roster_swap(node->roster, shard, entry, &next, &error))
        promote(node, &next);
    else
        log_debug("cannot take over: %s", error.message);
}

/* For one that the entry does not list. Its primary may have swapped it in as its last act. */
static bool is_of_no_use(struct node *node, const struct standby_state *state,
                         const struct shard_entry *entry, double read_at)
{
    double timeout = node->settings->failure_timeout_seconds;
    if (!state->is_filled && !state->is_streaming && state->has_applied_all)
        return true;
    if (state->refused_term && entry->term >= state->refused_term)
        return true;
    /* After a failover, the new primary may go on with it. */
    double patience = entry->term > state->term ? 3 * timeout
                      : state->is_streaming     ? 2 * timeout
                                                : timeout / 2;
    return state->silence_seconds > patience && read_at > state->heard_at + timeout / 2;
}

static void step_as_standby(struct node *node, const struct standby_state *state)
{
    struct shard_entry entry;
    double read_at = roster_read_at(node->roster);
    roster_entry(node->roster, state->shard, &entry);
    bool is_listed = entry_lists(&entry, state->member);
    if (state->has_failed || (!is_listed && is_of_no_use(node, state, &entry, read_at))) {
        log_info("it gives up its copy of shard %u, and is a spare", state->shard);
        wipe(node);
        return;
    }
    if (entry.primary.id == state->member) {
        promote(node, &entry);
        return;
    }
    set_role(node, is_listed ? NODE_STANDBY : NODE_SYNCING, (int)state->shard, false);
    if (is_listed)
        node->last_listed = entry;
    if (node->is_leaving)
        standby_leave(node->standby);
    if (is_listed && state->has_applied_all &&
        state->silence_seconds >= node->settings->failure_timeout_seconds && !node->must_hurry)
        try_takeover(node, state->shard, &entry);
    if (node->office || !node->is_leaving)
        return;
    node->has_finished = !is_listed && !state->is_streaming && read_at > node->leaving_since;
    if (node->has_finished || !keeper_is_out_of_time(node))
        return;
    /* Without etcd it cannot know that it is not listed, nor that its primary is alive. */
    struct standby_state last = standby_stop(node->standby);
    node->has_finished = true;
    if (last.is_filled && !last.has_failed)
        keeper_save_and_finish(node, false);
}

void candidate_step(struct node *node, const struct view *view)
{
    struct standby_state state = standby_look(node->standby);
    node->record.name.id = state.member;
    if (state.has_copy)
        step_as_standby(node, &state);
    else
        step_as_spare(node, view);
}
