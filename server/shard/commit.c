#include "server/shard/commit.h"

#include <stdio.h>
#include <string.h>

#include "server/store/catalog.h"
#include "server/store/freeze.h"
#include "server/store/growth.h"
#include "server/store/moving.h"

static void apply_gate(struct shard *shard, const struct record *record)
{
    struct gate *gate = &shard->gate;
    if (record->gate.state == GATE_OPEN) {
        gate->incarnation = record->gate.incarnation;
        jobs_forget_ordinals(&shard->store.jobs);
        snprintf(gate->history, sizeof gate->history, "%s", record->gate.history);
        pthread_mutex_lock(&shard->past.mutex);
        shard->past.history.incarnation = gate->incarnation;
        pthread_mutex_unlock(&shard->past.mutex);
    }
    gate->state = record->gate.state;
}

static void apply_serials(struct store *store, const struct record *record)
{
    for (size_t i = 0; i < store->variable_count; i++)
        store->variables[i]->serial = (uint64_t)record->serials.serials[i];
    store->last_serial = record->serials.last;
}

static void apply_reload(struct store *store, struct variable *variable,
                         const struct progress *progress)
{
    if (progress) {
        pthread_mutex_lock(&variable->progress_mutex);
        freeze_apply(store, variable, progress->pending, (struct alterer){0});
        pthread_mutex_unlock(&variable->progress_mutex);
        progress_replace(variable, progress);
    }
    changes_forget(&variable->changes);
}

static void note_edit_applied(struct variable *variable)
{
    pthread_mutex_lock(&variable->progress_mutex);
    variable->progress.pending.is_applied = true;
    variable->progress.last_edit = variable->progress.pending.edit.id;
    pthread_mutex_unlock(&variable->progress_mutex);
}

static void apply_rename(struct store *store, struct variable *variable)
{
    struct edit edit = variable_pending(variable).edit;
    if (strcmp(edit.name, variable->definition.name) != 0)
        catalog_rename(store, variable, edit.name);
    note_edit_applied(variable);
}

static void apply_move(struct shard *shard, const struct move_state *move)
{
    struct job_table *jobs = &shard->store.jobs;
    shard->move = *move;
    shard->move_spoiler = NULL;
    if (move->phase == MOVE_COPYING) {
        store_begin_move(&shard->store, &move->next);
    } else if (!store_is_in_map(&shard->store)) {
        jobs->restores = move->job_restores;
        jobs->forgotten = move->jobs_forgotten;
    }
}

static void apply_move_end(struct shard *shard, bool switches)
{
    if (shard->move.phase == MOVE_PREPARED)
        staging_end_move(&shard->staging, switches);
    sessions_end_move(&shard->sessions, switches);
    store_end_move(&shard->store, switches);
    shard->tap = NULL;
    shard->move.phase = MOVE_NONE;
    if (!switches)
        return;
    pthread_mutex_lock(&shard->past.mutex);
    shard->past.history.known = shard->move.history;
    pthread_mutex_unlock(&shard->past.mutex);
}

/* These change rows in ways that a flow does not carry. */
static void interrupt_move(struct shard *shard, const struct record *record)
{
    if (record->kind == RECORD_ALTER)
        variable_give_up_move(&shard->store, record->alteration->variable);
    else if (record->kind == RECORD_RENAME)
        variable_give_up_move(&shard->store, record->variable);
    else if (record->kind == RECORD_OPTIONS &&
             options_need_settling(record->options.variable, record->options.optimizer))
        variable_give_up_move(&shard->store, record->options.variable);
    else if (record->kind == RECORD_GATE ||
             (record->kind == RECORD_JOB && record->job.entry->state == JOB_LOADING))
        shard->move_spoiler = "a checkpoint is being restored";
}

static void apply(struct shard *shard, const struct record *record)
{
    switch (record->kind) {
    case RECORD_CLIENT:
        sessions_insert(&shard->sessions, record->client.session, record->client.forgotten);
        break;
    case RECORD_CREATE:
        catalog_insert(&shard->store, record->variable);
        break;
    case RECORD_HOLD:
        if (record->hold.progress)
            progress_replace(record->hold.variable, record->hold.progress);
        if (record->hold.serial)
            record->hold.variable->serial = shard->store.last_serial = record->hold.serial;
        record->hold.variable->hold = record->hold.hold;
        break;
    case RECORD_DROP:
        catalog_remove(&shard->store, record->variable);
        break;
    case RECORD_OPTIONS:
        options_apply(record->options.batch, record->options.variable, record->options.optimizer,
                      record->options.revision);
        break;
    case RECORD_FREEZE:
        freeze_apply(&shard->store, record->freeze.variable, record->freeze.pending,
                     record->freeze.alterer);
        break;
    case RECORD_ALTER:
        alteration_apply(&shard->store, record->alteration);
        break;
    case RECORD_GROW:
        growth_apply(&shard->store, record->variable);
        note_edit_applied(record->variable);
        break;
    case RECORD_RENAME:
        apply_rename(&shard->store, record->variable);
        break;
    case RECORD_KEYS:
    case RECORD_DELETE:
        keyed_apply(record->keys);
        break;
    case RECORD_UPDATES:
        updates_apply(record->updates);
        if (record->outcome && updates_step_all_shards(record->updates, &shard->store.config.map))
            record->outcome->session->spread_push = record->outcome->entry.sequence;
        break;
    case RECORD_STAGE:
        staged_group_add(record->staged.group, record->staged.items);
        break;
    case RECORD_UNSTAGE:
        staged_group_discard(&shard->staging, record->staged.group, record->staged.scope,
                             record->staged.tag);
        break;
    case RECORD_FORGET_STAGED:
        staging_forget(&shard->staging, record->staged.group);
        break;
    case RECORD_GROUP:
        coordinator_apply(&shard->coordinator, record->group);
        break;
    case RECORD_JOB:
        jobs_put(&shard->store.jobs, record->job.place, record->job.entry);
        break;
    case RECORD_HISTORY:
        shard->past.history.known = *record->history.known;
        if (!record->history.known->loss.time_us)
            shard->past.own_loss = (struct loss){0};
        if (record->history.runs)
            shard->past.history.runs = *record->history.runs;
        break;
    case RECORD_GATE:
        apply_gate(shard, record);
        break;
    case RECORD_RELOAD:
        apply_reload(&shard->store, record->reload.variable, record->reload.progress);
        break;
    case RECORD_ROWS:
        rows_import(record->rows);
        break;
    case RECORD_SERIALS:
        apply_serials(&shard->store, record);
        break;
    case RECORD_MOVE:
        apply_move(shard, record->move);
        break;
    case RECORD_GUEST:
        variable_put_passage(&shard->store, record->guest.host, record->guest.source,
                             record->guest.passage);
        break;
    case RECORD_MOVE_END:
        apply_move_end(shard, record->switches);
        break;
    case RECORD_MARKS_ONLY:
    case RECORD_KIND_COUNT:
        break;
    }
}

static bool redefines(const struct record *record)
{
    return record->kind == RECORD_OPTIONS || record->kind == RECORD_ALTER ||
           record->kind == RECORD_GROW || record->kind == RECORD_RENAME;
}

/*
 * Keys that a pull has made, or the sweeper has evicted, would be made or evicted again after a
 * restore. If they counted, an idle cluster would never be level with its checkpoint.
 */
static bool outdates_checkpoints(const struct record *record)
{
    if (record->kind == RECORD_HOLD)
        return record->hold.hold.state == VARIABLE_READY;
    if (record->kind == RECORD_DROP)
        return record->variable->hold.state == VARIABLE_READY;
    return redefines(record) || record->kind == RECORD_DELETE || record->kind == RECORD_UPDATES ||
           record->kind == RECORD_STAGE || (record->kind == RECORD_MOVE_END && record->switches);
}

static _Thread_local struct {
    unsigned depth;
    void *entry; /* in the log, from the first record on */
} atomic;

void shard_begin_atomic(struct shard *shard)
{
    if (shard->log && atomic.depth++ == 0)
        pthread_rwlock_rdlock(&shard->log->cut);
}

void shard_end_atomic(struct shard *shard)
{
    if (!shard->log || --atomic.depth)
        return;
    if (atomic.entry)
        shard->log->close(shard->log, atomic.entry);
    atomic.entry = NULL;
    pthread_rwlock_unlock(&shard->log->cut);
}

/* Before it is applied, so that whoever sees the change finds the log's head past it. */
static void write_to_log(struct record_log *log, const struct record *record)
{
    if (!log || (!atomic.entry && !log->has_readers))
        return;
    atomic.entry = log->append(log, atomic.entry, record);
    /* Nothing follows a mark, so the standby can be receiving it while it is applied here. */
    if (atomic.entry && (record->outcome || record->applied)) {
        log->close(log, atomic.entry);
        atomic.entry = NULL;
    }
}

void shard_commit(struct shard *shard, const struct record *record)
{
    shard_begin_atomic(shard);
    write_to_log(shard->log, record);
    if (shard->on_commit)
        shard->on_commit(shard, record);
    interrupt_move(shard, record);
    bool has_rows = record->kind == RECORD_UPDATES || record->kind == RECORD_KEYS ||
                    record->kind == RECORD_DELETE;
    if (has_rows && shard->tap)
        shard->tap->note(shard->tap, record);
    bool outdates = outdates_checkpoints(record);
    apply(shard, record);
    if (record->outcome)
        outcome_apply(record->outcome);
    if (record->applied)
        staging_mark_applied(&shard->staging, record->applied);
    if (outdates) /* last, so that a save which began meanwhile is not taken to have all of it */
        shard->changes++;
    if (record->kind == RECORD_HOLD || record->kind == RECORD_DROP || redefines(record))
        shard->catalog_changes++;
    shard_end_atomic(shard);
}
