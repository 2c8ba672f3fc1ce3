#include "server/shard/moves.h"

#include <stdlib.h>
#include <string.h>

#include "server/shard/commit.h"
#include "server/shard/jobs.h"
#include "server/store/catalog.h"
#include "server/store/freeze.h"

bool move_has_flow(const struct cluster_map *map, const struct cluster_map *next, uint32_t source,
                   uint32_t target)
{
    bool is_new = target >= map->shard_count && target < next->shard_count;
    return source != target &&
           ((is_new && source == 0) ||
            cluster_map_between(map, next, source, target, &(struct cluster_map){0}));
}

static bool check_settled(struct variable *variable, struct error *error)
{
    const char *name = variable->definition.name;
    if (variable->hold.state != VARIABLE_READY)
        return fail(error, ERROR_UNAVAILABLE,
                    "variable '%s' is being created; if its creator has gone, create it again or "
                    "drop it",
                    name);
    if (variable_pending(variable).edit.id)
        return fail(error, ERROR_UNAVAILABLE, "variable '%s' is being grown, renamed or made",
                    name);
    return !variable->is_frozen ||
           fail(error, ERROR_UNAVAILABLE,
                "the rule or step count of variable '%s' is being set; if that call has failed, "
                "repeat it",
                name);
}

static bool check_open(struct shard *shard, struct error *error)
{
    if (shard->gate.state != GATE_OPEN)
        return fail(error, ERROR_UNAVAILABLE, "%s", gate_closed_reason(&shard->gate));
    if (shard_is_restoring(shard))
        return fail(error, ERROR_UNAVAILABLE, "a restore of a job is under way");
    return !shard->copies ||
           fail(error, ERROR_UNAVAILABLE, "a standby is being filled or compared");
}

bool shard_check_can_switch(struct shard *shard, uint64_t *catalog, struct error *error)
{
    struct store *store = &shard->store;
    bool ok = check_open(shard, error);
    *catalog = 0;
    pthread_rwlock_rdlock(&store->catalog_lock);
    for (size_t i = 0; ok && i < store->variable_count; i++) {
        struct variable *variable = store->variables[i];
        ok = check_settled(variable, error);
        pthread_mutex_lock(&variable->progress_mutex);
        *catalog = mix_bits(mix_bits(*catalog + variable->definition.fingerprint) +
                            variable->progress.revision);
        pthread_mutex_unlock(&variable->progress_mutex);
    }
    pthread_rwlock_unlock(&store->catalog_lock);
    return ok;
}

void handover_free(struct handover *handover)
{
    staged_parcels_free(handover->parcels);
    free(handover->jobs);
    *handover = (struct handover){0};
}

bool shard_begin_move(struct shard *shard, const struct move_state *move, struct error *error)
{
    if (!check_open(shard, error))
        return false;
    shard_commit(shard, &(struct record){RECORD_MOVE, .move = move});
    return true;
}

static uint32_t count_sources(const struct store *store)
{
    const struct cluster_map *map = &store->config.map;
    uint32_t count = 0;
    for (uint32_t source = 0; source < map->shard_count; source++)
        count += move_has_flow(map, &store->next_map, source, store->config.shard);
    return count;
}

static uint32_t count_sealed(const struct variable *variable, uint32_t round)
{
    uint32_t count = 0;
    for (const struct passage *passage = variable->passages; passage; passage = passage->next)
        count += passage->sealed_round == round;
    return count;
}

/* A new shard may have been sent variables that were dropped afterwards. */
static bool plan_variables(struct shard *shard, uint32_t round, struct error *error)
{
    struct store *store = &shard->store;
    uint32_t sources = count_sources(store);
    bool ok = true;
    pthread_rwlock_wrlock(&store->catalog_lock);
    for (size_t i = store->variable_count; ok && i--;) {
        struct variable *variable = store->variables[i];
        uint32_t sealed = count_sealed(variable, round);
        if (!sealed && !store_is_in_map(store))
            shard_commit(shard, &(struct record){RECORD_DROP, .variable = variable});
        else if (sealed != sources)
            ok = fail(error, ERROR_INTERNAL, "variable '%s' has not come from every source",
                      variable->definition.name);
        else
            ok = variable_plan_next(store, variable, error);
    }
    pthread_rwlock_unlock(&store->catalog_lock);
    return ok;
}

/*
 * Step counts differ only after a push that was applied in part. The shard then takes the highest,
 * as it does at a save, so what rows keep in steps is never ahead of it.
 */
static void take_progress(struct shard *shard, struct variable *variable)
{
    struct progress progress =
        store_is_in_map(&shard->store) ? variable->progress : variable->passages->progress;
    for (const struct passage *passage = variable->passages; passage; passage = passage->next)
        progress_merge(&progress, &passage->progress);
    shard_commit(shard, &(struct record){RECORD_RELOAD, .reload = {variable, &progress}});
}

static void take_outline(struct shard *shard, const struct handover *handover)
{
    shard_commit(shard, &(struct record){RECORD_GATE, .gate = {GATE_OPEN, handover->incarnation,
                                                               handover->history}});
    pthread_rwlock_wrlock(&shard->store.jobs.lock);
    for (size_t place = 0; place < handover->job_count; place++)
        shard_commit(shard, &(struct record){RECORD_JOB, .job = {&handover->jobs[place], place}});
    pthread_rwlock_unlock(&shard->store.jobs.lock);
}

/* A new shard cannot tell a variable that was dropped from one that has not reached it. */
static bool check_catalog(struct shard *shard, uint64_t agreed, struct error *error)
{
    uint64_t own;
    return shard_check_can_switch(shard, &own, error) &&
           (own == agreed ||
            fail(error, ERROR_ABORTED, "it lacks a variable that the others have"));
}

bool shard_prepare_move(struct shard *shard, struct handover *handover, uint64_t catalog,
                        const struct history *history, struct error *error)
{
    struct store *store = &shard->store;
    if (!check_open(shard, error) || !plan_variables(shard, handover->round, error) ||
        !(staged_parcels_cut(shard, store->config.shard, &handover->parcels) ||
          fail_no_memory(error)) ||
        !staged_parcels_address(shard, handover->parcels, error))
        return false;
    struct move_state move = shard->move;
    move.phase = MOVE_PREPARED;
    move.history = *history;
    move.job_restores = handover->job_restores;
    move.jobs_forgotten = handover->jobs_forgotten;

    /* A successor that lacks some of these has answered nobody, so the switch cannot be made. */
    if (!store_is_in_map(store))
        take_outline(shard, handover);
    for (size_t i = count_sources(store) ? store->variable_count : 0; i--;)
        take_progress(shard, store->variables[i]);
    if (!check_catalog(shard, catalog, error))
        return false;
    shard_commit(shard, &(struct record){RECORD_MOVE, .move = &move});
    staged_parcels_deliver(shard, handover->parcels);
    return true;
}

void shard_end_move(struct shard *shard, bool switches)
{
    shard_commit(shard, &(struct record){RECORD_MOVE_END, .switches = switches});
}
