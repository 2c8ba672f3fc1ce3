#include "server/shard/succession.h"

#include "common/random_id.h"
#include "server/shard/commit.h"
#include "server/shard/jobs.h"
#include "server/shard/restore.h"
#include "server/shard/variables.h"
#include "server/store/freeze.h"

/* For workers to find their new shard 0 in, before their leases run on. */
static const double GROUP_GRACE_SECONDS = 1;

void shard_take_over(struct shard *shard)
{
    struct store *store = &shard->store;
    pthread_rwlock_wrlock(&store->catalog_lock);
    for (size_t i = store->variable_count; i--;) {
        struct variable *variable = store->variables[i];
        variable->is_restoring = false;
        if (variable->keyed && !store->is_moving) { /* the last primary's purge may be unfinished */
            keyed_expect_strays(variable->keyed);
            store->is_untidy |= variable->keyed->needs_purge;
        }
        if (variable->hold.state == VARIABLE_INITIALIZING)
            shard_commit(shard, &(struct record){RECORD_DROP, .variable = variable});
    }
    pthread_rwlock_unlock(&store->catalog_lock);
    if (shard->move.phase == MOVE_COPYING)
        shard_commit(shard, &(struct record){RECORD_MOVE_END});
    else if (shard->move.phase == MOVE_PREPARED)
        barrier_raise(&shard->barrier, NULL, 0);
    if (shard->gate.state == GATE_LOADING)
        shard_close(shard, GATE_CLOSED_FOR_GOOD);
    for (size_t i = 0; i < store->jobs.count; i++) {
        struct job_entry job = store->jobs.all[i];
        if (job.state == JOB_LOADING)
            shard_fail_job(shard, job.name);
    }
    pthread_mutex_lock(&shard->coordinator.mutex);
    shard->coordinator.last_reading = shard->coordinator.clock() + GROUP_GRACE_SECONDS;
    pthread_mutex_unlock(&shard->coordinator.mutex);
}

static bool is_connected(struct sessions *sessions, uint64_t client)
{
    pthread_mutex_lock(&sessions->mutex);
    const struct session *session = sessions_find(sessions, client);
    bool connected = session && session->users;
    pthread_mutex_unlock(&sessions->mutex);
    return connected;
}

/* The client that holds, alters or edits it, or 0. */
static uint64_t holder_of(struct variable *variable)
{
    if (variable->hold.state == VARIABLE_HELD)
        return variable->hold.expires > 0 ? variable->hold.creator : 0;
    return variable_alterer(variable).client;
}

void shard_expire_absent(struct shard *shard)
{
    struct store *store = &shard->store;
    for (size_t i = 0, count = 1; i < count; i++) {
        pthread_rwlock_rdlock(&store->catalog_lock);
        count = store->variable_count;
        uint64_t client = i < count ? holder_of(store->variables[i]) : 0;
        pthread_rwlock_unlock(&store->catalog_lock);
        if (client && !is_connected(&shard->sessions, client))
            shard_expire_holds(shard, client);
    }
}

void shard_stand_down(struct shard *shard)
{
    pthread_mutex_lock(&shard->coordinator.mutex);
    coordinator_wake_all(&shard->coordinator);
    pthread_mutex_unlock(&shard->coordinator.mutex);
    barrier_lower(&shard->barrier);
    struct sessions *sessions = &shard->sessions;
    for (size_t i = 0; i < sessions->count; i++)
        while (sessions->all[i]->users)
            sessions_stop_using(sessions, sessions->all[i]);
}

static void wipe_store(struct store *store)
{
    for (struct variable *last; store->variable_count; variable_release(store, last)) {
        pthread_rwlock_wrlock(&store->catalog_lock);
        (last = store->variables[store->variable_count - 1])->references++;
        catalog_remove(store, last);
        pthread_rwlock_unlock(&store->catalog_lock);
    }
    store->last_serial = 0;
    store->is_moving = false;
    store->gives_rows = false;
    store->is_untidy = false;
    while (store->jobs.count)
        store->jobs.all[--store->jobs.count] = (struct job_entry){0};
    store->jobs.restores = store->jobs.forgotten = store->jobs.closed = 0;
}

void shard_wipe(struct shard *shard)
{
    wipe_store(&shard->store);
    staging_destroy(&shard->staging);
    sessions_clear(&shard->sessions);
    struct coordinator *coordinator = &shard->coordinator;
    pthread_mutex_lock(&coordinator->mutex);
    coordinator_destroy(coordinator);
    coordinator->last_reading = coordinator->clock();
    pthread_mutex_unlock(&coordinator->mutex);
    shard->drops.count = 0;
    shard->changes = 0;
    shard->move.phase = MOVE_NONE;
    shard->gate.incarnation = random_id();
    shard->gate.history[0] = '\0';
    shard->gate.state = GATE_OPEN;

    struct past *past = &shard->past;
    pthread_mutex_lock(&past->mutex);
    past->history = (struct shard_history){.incarnation = shard->gate.incarnation};
    runs_begin(&past->history.runs, 0);
    past->own_loss = (struct loss){0};
    past->resumed_incarnation = past->expected_line = past->has_accepted = 0;
    pthread_mutex_unlock(&past->mutex);
    if (shard->store.memory.trim)
        shard->store.memory.trim(0);
}
