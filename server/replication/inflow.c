#include "server/replication/inflow.h"

#include <stdlib.h>
#include <string.h>

#include "server/replication/decoding.h"
#include "server/replication/replay.h"
#include "server/store/moving.h"

struct source {
    pthread_mutex_t mutex;
    uint64_t offset; /* of the next byte */
    char *bytes;     /* that are no whole record yet */
    size_t size, capacity;
};

struct inflow {
    struct shard *shard;
    struct source sources[LIMIT_SHARDS];
    pthread_mutex_t mutex; /* guards the handover, and is held while a copy begins */
    struct handover handover;
};

/* One record, after its head. */
struct arrival {
    struct inflow *inflow;
    struct store *store;
    uint32_t source;
    uint64_t copy;
    const char *name;
    struct wire_reader reader;
    struct error *error;
    bool is_lacking;
};

struct inflow *inflow_new(struct shard *shard)
{
    struct inflow *inflow = calloc(1, sizeof *inflow);
    if (!inflow)
        return NULL;
    inflow->shard = shard;
    pthread_mutex_init(&inflow->mutex, NULL);
    for (size_t i = 0; i < LIMIT_SHARDS; i++)
        pthread_mutex_init(&inflow->sources[i].mutex, NULL);
    return inflow;
}

void inflow_free(struct inflow *inflow)
{
    if (!inflow)
        return;
    for (size_t i = 0; i < LIMIT_SHARDS; i++)
        free(inflow->sources[i].bytes);
    handover_free(&inflow->handover);
    free(inflow);
}

static bool check_whole(const struct arrival *arrival)
{
    return !arrival->reader.has_failed ||
           fail(arrival->error, ERROR_INTERNAL, "a record of the flow is malformed");
}

/* A guest's rows are its source's alone, but strays share a table with the keys that are served. */
static void lock_variable(struct variable *variable)
{
    if (!variable->keyed) {
        pthread_rwlock_rdlock(&variable->turn);
        return;
    }
    pthread_rwlock_wrlock(&variable->turn);
    pthread_rwlock_wrlock(&variable->keyed->rows_lock);
}

static void unlock_variable(struct variable *variable)
{
    keyed_release_rows(variable->keyed);
    pthread_rwlock_unlock(&variable->turn);
}

/* ---- Beginning a copy */

static bool has_definition(const struct variable *variable, const struct definition *definition)
{
    return variable && variable->definition.fingerprint == definition->fingerprint &&
           optimizer_digest(&variable->definition.optimizer) ==
               optimizer_digest(&definition->optimizer);
}

/* On a shard that is being added. It gives a reference, or NULL on failure. */
static struct variable *create(struct arrival *arrival, const struct definition *definition,
                               struct hold hold)
{
    struct store *store = arrival->store;
    struct variable *variable = variable_new(definition);
    if (!variable) {
        (void)fail_no_memory(arrival->error);
        return NULL;
    }
    variable->hold = hold;
    variable->hold.ready_at = 0;
    variable->is_restoring = true;
    bool ok = variable_plan(store, variable, arrival->error) &&
              variable_allocate(store, variable, arrival->error);
    variable->is_restoring = false;
    pthread_rwlock_wrlock(&store->catalog_lock);
    struct variable *replaced = catalog_find(store, definition->name);
    if (replaced)
        shard_commit(arrival->inflow->shard, &(struct record){RECORD_DROP, .variable = replaced});
    ok = ok && (store->variable_count < LIMIT_VARIABLES || fail_too_many_variables(arrival->error));
    variable->serial = store->last_serial + 1;
    if (ok)
        shard_commit(arrival->inflow->shard, &(struct record){RECORD_CREATE, .variable = variable});
    pthread_rwlock_unlock(&store->catalog_lock);
    if (!ok)
        variable_release(store, variable);
    return ok ? variable : NULL;
}

/* Keys from an earlier copy may have been deleted since, so they must all be gone first. */
static bool expect_keys(struct arrival *arrival, struct variable *variable)
{
    struct passage *passage = NULL;
    lock_variable(variable);
    if (variable_passage(variable, arrival->source))
        variable_give_up_move(arrival->store, variable);
    if (!(arrival->is_lacking = variable->keyed->needs_purge) &&
        (passage = passage_from(arrival->store, variable, arrival->source, arrival->error))) {
        passage->copy = arrival->copy;
        variable_put_passage(arrival->store, variable, arrival->source, passage);
    }
    unlock_variable(variable);
    return passage || arrival->is_lacking;
}

static bool expect_blocks(struct arrival *arrival, struct variable *variable)
{
    if ((arrival->is_lacking = !catalog_take_alone(arrival->store, variable)))
        return true;
    struct passage *passage =
        variable_plan_next(arrival->store, variable, arrival->error)
            ? passage_from(arrival->store, variable, arrival->source, arrival->error)
            : NULL;
    if (passage) {
        passage->copy = arrival->copy;
        shard_commit(arrival->inflow->shard,
                     &(struct record){RECORD_GUEST, .guest = {variable, arrival->source, passage}});
    }
    catalog_share_again(variable);
    return passage;
}

/* A shard that serves gets its variables from clients, and may be ahead of the source or behind. */
static bool begin_copy(struct arrival *arrival)
{
    struct store *store = arrival->store;
    struct definition definition;
    struct hold hold;
    WIRE_GET(&arrival->reader, definition);
    WIRE_GET(&arrival->reader, hold);
    find_rule(&arrival->reader, &definition.optimizer);
    definition.name[LIMIT_NAME_BYTES] = '\0';
    if (!check_whole(arrival))
        return false;
    struct variable *variable = catalog_acquire(store, definition.name, &(struct error){0});
    if (!has_definition(variable, &definition) && !store_is_in_map(store)) {
        if (variable)
            variable_release(store, variable);
        if (!(variable = create(arrival, &definition, hold)))
            return false;
    }
    arrival->is_lacking = !has_definition(variable, &definition) || variable->is_frozen;
    bool ok =
        arrival->is_lacking || (variable->keyed ? expect_keys : expect_blocks)(arrival, variable);
    if (variable)
        variable_release(store, variable);
    return ok;
}

/* ---- The rest of a copy */

static bool apply_change(struct arrival *arrival, struct variable *subject, struct batch *batch)
{
    struct replay replay = {arrival->inflow->shard};
    struct wire_head head;
    WIRE_GET(&arrival->reader, head);
    struct decoding decoding = {&replay,           arrival->store,
                                &arrival->reader,  batch,
                                arrival->error,    .record.kind = (enum record_kind)head.kind,
                                .subject = subject};
    arrival->reader.has_failed |=
        head.kind != RECORD_UPDATES && head.kind != RECORD_ROWS && head.kind != RECORD_KEYS;
    subject->is_restoring = true; /* its keys count against their job's quota on the source */
    bool ok = check_whole(arrival) &&
              (head.kind == RECORD_UPDATES ? decode_updates
               : head.kind == RECORD_ROWS  ? decode_rows
                                           : decode_keys)(&decoding) &&
              check_whole(arrival);
    subject->is_restoring = false;
    if (ok)
        shard_commit(replay.shard, &decoding.record);
    batch->device->finish(batch);
    arena_free(&decoding.arena);
    return ok;
}

static bool take_seal(struct arrival *arrival, struct passage *passage)
{
    passage->sealed_round = (uint32_t)wire_get_number(&arrival->reader);
    WIRE_GET(&arrival->reader, passage->progress);
    find_rule(&arrival->reader, &passage->progress.optimizer);
    return check_whole(arrival);
}

static bool go_on_with_copy(struct arrival *arrival, enum flow_kind kind)
{
    struct device *device = arrival->store->config.device;
    struct variable *variable = catalog_acquire(arrival->store, arrival->name, &(struct error){0});
    if ((arrival->is_lacking = !variable))
        return true;
    struct batch *batch = device->begin(device, arrival->error);
    bool ok = batch;
    if (ok) {
        lock_variable(variable);
        struct passage *passage = variable_passage(variable, arrival->source);
        if (!(arrival->is_lacking = !passage || passage->copy != arrival->copy))
            ok = kind == FLOW_SEAL
                     ? take_seal(arrival, passage)
                     : apply_change(arrival, passage->guest ? passage->guest : variable, batch);
        unlock_variable(variable);
        device->end(batch);
    }
    variable_release(arrival->store, variable);
    return ok;
}

/* ---- The handover */

struct handover *inflow_handover(struct inflow *inflow, uint32_t round)
{
    if (inflow->handover.round != round)
        handover_free(&inflow->handover);
    inflow->handover.round = round;
    return &inflow->handover;
}

static bool take_staged(struct wire_reader *reader, struct handover *handover)
{
    uint64_t instance = wire_get_number(reader), applied = wire_get_number(reader);
    struct staged_parcel *parcel = staged_parcels_add(&handover->parcels, instance, applied);
    return parcel && decode_staged_items(reader, &parcel->items);
}

static bool take_outline(struct wire_reader *reader, struct handover *handover)
{
    handover->incarnation = wire_get_number(reader);
    WIRE_GET(reader, handover->history);
    handover->history[HISTORY_BYTES - 1] = '\0';
    handover->job_restores = wire_get_number(reader);
    handover->jobs_forgotten = wire_get_number(reader);
    size_t count = wire_get_number(reader);
    reader->has_failed |= count > LIMIT_JOBS || handover->jobs;
    const struct job_entry *jobs = wire_take(reader, count, sizeof *jobs);
    if (!jobs || !(handover->jobs = calloc(count + 1, sizeof *jobs)))
        return false;
    memcpy(handover->jobs, jobs, count * sizeof *jobs);
    handover->job_count = count;
    return true;
}

/* One flow may be a round behind another. */
static bool take_handover(struct arrival *arrival, enum flow_kind kind)
{
    struct inflow *inflow = arrival->inflow;
    uint32_t round = (uint32_t)wire_get_number(&arrival->reader);
    bool ok = round < inflow->handover.round ||
              (kind == FLOW_STAGED ? take_staged : take_outline)(&arrival->reader,
                                                                 inflow_handover(inflow, round));
    return check_whole(arrival) && (ok || fail_no_memory(arrival->error));
}

/* ---- Records from bytes */

static bool take_record(struct arrival *arrival, enum flow_kind kind)
{
    if (kind == FLOW_CHANGE || kind == FLOW_SEAL)
        return go_on_with_copy(arrival, kind);
    pthread_mutex_lock(&arrival->inflow->mutex);
    bool ok = kind == FLOW_BEGIN ? begin_copy(arrival) : take_handover(arrival, kind);
    pthread_mutex_unlock(&arrival->inflow->mutex);
    return ok;
}

static bool note_lack(const struct arrival *arrival, struct arena *arena, struct flow_lack **lacks)
{
    if (!arrival->is_lacking || (*lacks && (*lacks)->copy == arrival->copy))
        return true;
    struct flow_lack lack = {*lacks, arena_string(arena, arrival->name), arrival->copy};
    return (lack.variable && (*lacks = arena_copy(arena, &lack, 1, sizeof lack))) ||
           fail_no_memory(arrival->error);
}

static bool take_records(struct inflow *inflow, uint32_t number, struct arena *arena,
                         struct flow_lack **lacks, struct error *error)
{
    struct source *source = &inflow->sources[number];
    size_t used = 0;
    for (const struct flow_head *head;
         source->size - used >= sizeof *head &&
         (head = (struct flow_head *)(source->bytes + used))->size <= source->size - used;
         used += head->size) {
        struct arrival arrival = {inflow, &inflow->shard->store, number, head->copy,
                                  .error = error};
        arrival.reader = (struct wire_reader){source->bytes + used, head->size,
                                              head->kind >= FLOW_KIND_COUNT || head->size % 8};
        wire_take(&arrival.reader, 1, sizeof *head);
        arrival.name = wire_get_text(&arrival.reader);
        if (!check_whole(&arrival) || !take_record(&arrival, (enum flow_kind)head->kind) ||
            !note_lack(&arrival, arena, lacks))
            return arrival.name[0] && fail_within(error, "variable '%s'", arrival.name);
    }
    memmove(source->bytes, source->bytes + used, source->size -= used);
    return true;
}

static bool append(struct source *source, const struct flow_piece *piece, struct error *error)
{
    if (piece->offset != source->offset)
        return fail(error, ERROR_ABORTED, "a part of the flow is missing");
    if (source->size + piece->size >= source->capacity) {
        size_t capacity = 2 * source->size + piece->size + 1;
        char *grown = realloc(source->bytes, capacity);
        if (!grown)
            return fail_no_memory(error);
        source->bytes = grown;
        source->capacity = capacity;
    }
    piece->read(piece->context, source->bytes + source->size, piece->size);
    source->size += piece->size;
    source->offset += piece->size;
    return true;
}

/* If a reply with a lack is lost, a later record finds it again, or else preparing does. */
bool inflow_take(struct inflow *inflow, const struct flow_piece *piece, struct arena *arena,
                 struct flow_lack **lacks, struct error *error)
{
    const struct store *store = &inflow->shard->store;
    if (piece->source >= store->config.map.shard_count ||
        !move_has_flow(&store->config.map, &store->next_map, piece->source, store->config.shard))
        return fail(error, ERROR_INVALID, "shard %u gives this one nothing", piece->source);
    struct source *source = &inflow->sources[piece->source];
    pthread_mutex_lock(&source->mutex);
    bool ok =
        piece->offset < source->offset ||
        (append(source, piece, error) && take_records(inflow, piece->source, arena, lacks, error));
    pthread_mutex_unlock(&source->mutex);
    return ok;
}
