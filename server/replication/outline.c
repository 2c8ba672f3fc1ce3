#include "server/replication/outline.h"

#include "server/replication/format.h"

static void put(struct wire_writer *writer, struct shard *shard, struct record record)
{
    encode_record(writer, shard, &record, NULL);
}

/* In the order in which they would be forgotten. */
static void put_clients(struct wire_writer *writer, struct shard *shard)
{
    const struct sessions *sessions = &shard->sessions;
    struct session *session;
    TAILQ_FOREACH(session, &sessions->idle, idle)
        put(writer, shard, (struct record){RECORD_CLIENT, .client = {session}});
    for (size_t i = 0; i < sessions->count; i++)
        if (sessions->all[i]->users)
            put(writer, shard, (struct record){RECORD_CLIENT, .client = {sessions->all[i]}});
}

static void put_variables(struct wire_writer *writer, const struct store *store)
{
    for (size_t i = 0; i < store->variable_count; i++) {
        const struct variable *variable = store->variables[i];
        encode_head(writer,
                    variable->hold.state == VARIABLE_INITIALIZING ? RECORD_CREATE : COPY_PARTIAL);
        encode_variable(writer, variable);
    }
}

static void put_staging(struct wire_writer *writer, struct shard *shard)
{
    for (struct staged_group *group = TAILQ_FIRST(&shard->staging.groups); group;
         group = TAILQ_NEXT(group, by_use)) {
        struct applied_step applied = {group, group->applied};
        put(writer, shard, (struct record){RECORD_MARKS_ONLY, .applied = &applied});
        put(writer, shard, (struct record){RECORD_STAGE, .staged = {group, group->items}});
    }
}

static void put_rest(struct wire_writer *writer, struct shard *shard)
{
    const struct store *store = &shard->store;
    pthread_mutex_lock(&shard->drops.mutex);
    struct wire_rest rest = {store->last_serial,    shard->changes,     store->jobs.restores,
                             store->jobs.forgotten, shard->drops.count, shard->past.own_loss};
    encode_head(writer, COPY_REST);
    WIRE_PUT(writer, rest);
    wire_put(writer, shard->drops.hashes, rest.drop_count * sizeof *shard->drops.hashes);
    pthread_mutex_unlock(&shard->drops.mutex);
}

static void put_all(struct wire_writer *writer, struct shard *shard)
{
    const struct gate *gate = &shard->gate;
    const struct shard_history *history = &shard->past.history;
    encode_head(writer, COPY_MAP);
    WIRE_PUT(writer, shard->store.config.map);
    put(writer, shard,
        (struct record){RECORD_GATE, .gate = {GATE_OPEN, gate->incarnation, gate->history}});
    put(writer, shard,
        (struct record){RECORD_GATE, .gate = {gate->state, gate->incarnation, gate->history}});
    put(writer, shard,
        (struct record){RECORD_HISTORY, .history = {&history->known, &history->runs}});
    put_clients(writer, shard);
    for (size_t i = 0; i < shard->store.jobs.count; i++)
        put(writer, shard, (struct record){RECORD_JOB, .job = {&shard->store.jobs.all[i], i}});
    for (size_t i = 0; i < shard->coordinator.group_count; i++)
        put(writer, shard,
            (struct record){RECORD_GROUP, .group = {shard->coordinator.groups[i], i}});
    put_variables(writer, &shard->store);
    put_staging(writer, shard);
    put_rest(writer, shard);
}

/* Those mutexes also guard what changes without a record. Their holders may be waiting for the cut.
 */
bool outline_write(struct wire_writer *writer, struct shard *shard)
{
    pthread_mutex_t *const mutexes[] = {&shard->staging.mutex, &shard->coordinator.mutex,
                                        &shard->past.mutex, &shard->sessions.mutex};
    size_t taken = 0, count = sizeof mutexes / sizeof *mutexes;
    while (taken < count && pthread_mutex_trylock(mutexes[taken]) == 0)
        taken++;
    bool has_all = taken == count;
    if (has_all)
        put_all(writer, shard);
    while (taken)
        pthread_mutex_unlock(mutexes[--taken]);
    return has_all;
}
