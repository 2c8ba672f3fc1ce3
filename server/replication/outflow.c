#include "server/replication/outflow.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/replication/format.h"
#include "server/replication/pieces.h"
#include "server/shard/moves.h"
#include "server/store/keyed/eviction.h"
#include "server/store/moving.h"

enum { LOOKED_ROWS = 1 << 17, LOOKED_BUCKETS = 1 << 13 }; /* for one piece of a keyed variable */

static const double SEAL_WAIT_SECONDS = 0.02;

#define FOR_EACH_TARGET(outflow, target)                           \
    for (uint32_t target = 0; (target) < LIMIT_SHARDS; (target)++) \
        if ((outflow)->forwarder.targets[target])

bool outflow_open(struct outflow *outflow, struct shard *shard, const double *clocks)
{
    const struct store *store = &shard->store;
    const struct cluster_map *map = &store->config.map, *next = &store->next_map;
    struct forwarder *forwarder = &outflow->forwarder;
    uint32_t own = store->config.shard;
    forwarder->tap.note = forward_record;
    forwarder->shard = shard;
    flow_queue_init(&forwarder->queue);
    outflow->needs_pass = true;
    for (uint32_t number = 0; number < next->shard_count; number++) {
        if (!move_has_flow(map, next, own, number))
            continue;
        struct flow_target *target = forwarder->targets[number] = malloc(sizeof *target);
        if (!target)
            return false;
        cluster_map_between(map, next, own, number, &target->moving);
        target->ticks_ahead = (uint32_t)llround((clocks[number] - clocks[own]) * TICKS_A_SECOND);
    }
    shard->tap = &forwarder->tap;
    return true;
}

void outflow_close(struct outflow *outflow)
{
    flow_queue_destroy(&outflow->forwarder.queue);
    FOR_EACH_TARGET(outflow, target)
        free(outflow->forwarder.targets[target]);
}

bool outflow_is_level(const struct outflow *outflow)
{
    return !outflow->in_pass && !outflow->needs_pass &&
           outflow->catalog_changes == outflow->forwarder.shard->catalog_changes;
}

/* It needs the gate. */
static bool check_current(const struct outflow *outflow, struct error *error)
{
    const struct shard *shard = outflow->forwarder.shard;
    const char *why = shard->tap == &outflow->forwarder.tap ? shard->move_spoiler : "it has ended";
    return !why || fail(error, ERROR_ABORTED, "%s", why);
}

/* It takes the gate, which the caller gives back in any case. */
static bool enter(struct outflow *outflow, struct error *error)
{
    pthread_rwlock_rdlock(&outflow->forwarder.shard->gate.lock);
    return check_current(outflow, error);
}

static void leave(struct outflow *outflow)
{
    pthread_rwlock_unlock(&outflow->forwarder.shard->gate.lock);
}

/* It needs the turn. Deletions and evictions take none, and read the list too. */
static void put_passage(struct store *store, struct variable *variable, uint32_t target,
                        struct passage *passage)
{
    if (variable->keyed)
        pthread_rwlock_wrlock(&variable->keyed->rows_lock);
    variable_put_passage(store, variable, target, passage);
    keyed_release_rows(variable->keyed);
}

/* One piece on its way to one target. */
struct piece {
    struct outflow *outflow;
    struct batch *batch;
    struct variable *variable;
    struct passage *passage;
    const struct flow_target *target;
    struct row_chunk chunk;
    uint32_t *rows; /* of a keyed variable's chunk */
};

static bool begin_copy(struct piece *piece, uint32_t target, struct error *error)
{
    struct outflow *outflow = piece->outflow;
    struct store *store = &outflow->forwarder.shard->store;
    struct variable *variable = piece->variable;
    if (!(piece->passage = passage_to(store, variable, target, error)))
        return false;
    piece->passage->copy = ++outflow->last_copy;
    struct wire_writer writer =
        flow_writer(FLOW_BEGIN, piece->passage->copy, variable->definition.name);
    WIRE_PUT(&writer, variable->definition);
    WIRE_PUT(&writer, variable->hold);
    flow_queue_add(&outflow->forwarder.queue, target, &writer);
    put_passage(store, variable, target, piece->passage);
    return true;
}

static bool is_leaving(const struct piece *piece, int64_t key)
{
    return placement_shard(piece->variable->definition.placement, &piece->target->moving,
                           (uint64_t)key) == piece->passage->peer;
}

static void choose_blocks(struct piece *piece)
{
    struct passage *passage = piece->passage;
    struct row_chunk *chunk = &piece->chunk;
    const struct definition *definition = &piece->variable->definition;
    uint64_t left =
        passage->leaving.row_count - row_index_ordinal(&passage->leaving, passage->position);
    struct run_cursor ids = {definition->placement, &piece->target->moving, passage->peer,
                             passage->position, definition->rows};
    chunk->count = left < chunk->capacity ? left : chunk->capacity;
    row_chunk_name_rows(chunk, &ids);
    passage->position = ids.row;
    if (chunk->count == left)
        passage->stage = PASSAGE_COPIED;
}

static void choose_keys(struct piece *piece)
{
    struct passage *passage = piece->passage;
    struct row_chunk *chunk = &piece->chunk;
    const struct key_table *table = &piece->variable->keyed->table;
    uint64_t row = passage->position;
    for (uint64_t end = row + LOOKED_ROWS;
         row < end && row < table->end && chunk->count < chunk->capacity; row++)
        if (bit_at(table->taken, row) && is_leaving(piece, table->entries[row].key))
            piece->rows[chunk->count++] = (uint32_t)row;
    passage->position = row < table->end ? row : 0;
    if (row >= table->end)
        passage->stage =
            definition_admits(&piece->variable->definition) ? PASSAGE_WAITING_KEYS : PASSAGE_COPIED;
}

static void read_waiting_keys(struct piece *piece)
{
    struct passage *passage = piece->passage;
    struct row_chunk *chunk = &piece->chunk;
    const struct admission *admission = &piece->variable->keyed->admission;
    for (uint64_t end = passage->position + LOOKED_BUCKETS;
         passage->position < end && passage->position < admission->bucket_count;
         passage->position++) {
        const struct admission_bucket *bucket = &admission->buckets[passage->position];
        for (size_t i = 0; i < BUCKET_KEYS; i++) {
            if (!bucket->pushes[i] || !is_leaving(piece, bucket->keys[i]))
                continue;
            ((int64_t *)chunk->columns[0])[chunk->count] = bucket->keys[i];
            chunk->columns[1][chunk->count++] = (char)bucket->pushes[i];
        }
    }
    if (passage->position == admission->bucket_count)
        passage->stage = PASSAGE_COPIED;
}

static bool choose_piece(struct piece *piece, struct arena *arena, struct error *error)
{
    struct variable *variable = piece->variable;
    struct row_chunk *chunk = &piece->chunk;
    bool waiting = piece->passage->stage == PASSAGE_WAITING_KEYS;
    uint64_t most = waiting           ? (uint64_t)LOOKED_BUCKETS * BUCKET_KEYS
                    : variable->keyed ? variable->keyed->table.count
                                      : piece->passage->leaving.row_count;
    if (!row_chunk_init(chunk, variable, waiting ? ROWS_WAITING : ROWS_FULL, most, arena) ||
        (variable->keyed && !(piece->rows = arena_array(arena, chunk->capacity, sizeof(uint32_t)))))
        return fail_no_memory(error);
    (waiting ? read_waiting_keys : variable->keyed ? choose_keys : choose_blocks)(piece);
    return true;
}

/* Rows are read straight into the record. Waiting keys were read as they were chosen. */
static bool encode_piece(struct piece *piece, struct wire_writer *writer, struct error *error)
{
    struct row_chunk *chunk = &piece->chunk;
    uint64_t now = (uint64_t)piece->target->ticks_ahead << 32;
    *writer = flow_writer(FLOW_CHANGE, piece->passage->copy, piece->variable->definition.name);
    encode_head(writer, RECORD_ROWS);
    if (chunk->set == ROWS_WAITING) {
        encode_rows(writer, chunk, now);
        return true;
    }
    return (encode_unread_rows(writer, chunk, now) || fail_no_memory(error)) &&
           piece_read(piece->batch, chunk, piece->rows, error);
}

static bool send_piece(struct piece *piece, uint64_t *bytes, struct error *error)
{
    struct passage *passage = piece->passage;
    const struct row_chunk *chunk = &piece->chunk;
    struct arena arena = {0};
    keyed_hold(piece->variable->keyed);
    struct wire_writer writer = {0};
    bool ok = choose_piece(piece, &arena, error);
    if (ok && chunk->count && (ok = encode_piece(piece, &writer, error))) {
        *bytes += writer.used;
        flow_queue_add(&piece->outflow->forwarder.queue, passage->peer, &writer);
        uint64_t weight =
            chunk->set == ROWS_FULL ? chunk->count * variable_row_weight(piece->variable) : 0;
        passage->copied_bytes += weight;
        piece->outflow->done_bytes += weight;
    }
    keyed_release(piece->variable->keyed);
    wire_free(&writer);
    arena_free(&arena);
    return ok;
}

/* A rule that needs all rows at once gets them with no push in between. */
static bool copy_to(struct piece *piece, uint32_t target, uint64_t *bytes, struct error *error)
{
    piece->target = piece->outflow->forwarder.targets[target];
    bool ok = piece->passage || begin_copy(piece, target, error);
    do
        ok = ok && send_piece(piece, bytes, error);
    while (ok && piece->passage->stage != PASSAGE_COPIED &&
           piece->variable->definition.push_rules.whole_tensor);
    return ok;
}

static bool copy_some(struct piece *piece, uint64_t *bytes, struct error *error)
{
    struct outflow *outflow = piece->outflow;
    FOR_EACH_TARGET(outflow, target) {
        piece->passage = variable_passage(piece->variable, target);
        if (!piece->passage || piece->passage->stage != PASSAGE_COPIED)
            return copy_to(piece, target, bytes, error);
    }
    memcpy(outflow->finished, piece->variable->definition.name, sizeof outflow->finished);
    return true;
}

static bool go_on_with_pass(struct outflow *outflow, uint64_t *bytes, struct error *error)
{
    struct store *store = &outflow->forwarder.shard->store;
    struct device *device = store->config.device;
    struct piece piece = {outflow, .variable = catalog_acquire_next(store, outflow->finished)};
    if (!(outflow->in_pass = piece.variable))
        return true;
    bool ok = (piece.batch = device->begin(device, error));
    if (ok) {
        pthread_rwlock_wrlock(&piece.variable->turn);
        ok = copy_some(&piece, bytes, error);
        pthread_rwlock_unlock(&piece.variable->turn);
        device->end(piece.batch);
    }
    variable_release(store, piece.variable);
    return ok;
}

bool outflow_copy(struct outflow *outflow, uint64_t *bytes, struct error *error)
{
    *bytes = 0;
    if (!outflow->in_pass) {
        outflow->catalog_changes = outflow->forwarder.shard->catalog_changes;
        outflow->needs_pass = false;
        outflow->finished[0] = '\0';
    }
    bool ok = enter(outflow, error) && go_on_with_pass(outflow, bytes, error);
    leave(outflow);
    return ok;
}

bool outflow_note_lack(struct outflow *outflow, uint32_t target, struct flow_lack lack)
{
    struct store *store = &outflow->forwarder.shard->store;
    struct error ignored;
    struct variable *variable =
        enter(outflow, &ignored) ? catalog_acquire(store, lack.variable, &ignored) : NULL;
    bool is_news = false;
    if (variable) {
        pthread_rwlock_wrlock(&variable->turn);
        const struct passage *passage = variable_passage(variable, target);
        if ((is_news = passage && passage->copy == lack.copy)) {
            outflow->done_bytes -= passage->copied_bytes;
            put_passage(store, variable, target, NULL);
        }
        pthread_rwlock_unlock(&variable->turn);
        variable_release(store, variable);
    }
    leave(outflow);
    outflow->needs_pass |= is_news;
    return is_news;
}

static bool seal_variables(struct outflow *outflow, uint32_t round, struct error *error)
{
    struct store *store = &outflow->forwarder.shard->store;
    struct variable_list list;
    bool ok = catalog_acquire_all(store, &list) || fail_no_memory(error);
    for (size_t i = 0; ok && i < list.count; i++) {
        const char *name = list.variables[i]->definition.name;
        struct progress progress = variable_progress(list.variables[i]);
        FOR_EACH_TARGET(outflow, target) {
            const struct passage *passage = variable_passage(list.variables[i], target);
            if (!passage || passage->stage != PASSAGE_COPIED) {
                ok = fail(error, ERROR_INTERNAL, "variable '%s' has not been copied", name);
                break;
            }
            struct wire_writer writer = flow_writer(FLOW_SEAL, passage->copy, name);
            wire_put_number(&writer, round);
            WIRE_PUT(&writer, progress);
            flow_queue_add(&outflow->forwarder.queue, target, &writer);
        }
    }
    variable_list_release(store, &list);
    return ok;
}

static bool send_staged(struct outflow *outflow, uint32_t target, uint32_t round)
{
    struct staged_parcel *parcels = NULL;
    bool ok = staged_parcels_cut(outflow->forwarder.shard, target, &parcels);
    for (const struct staged_parcel *parcel = parcels; ok && parcel; parcel = parcel->next) {
        struct wire_writer writer = flow_writer(FLOW_STAGED, 0, NULL);
        wire_put_number(&writer, round);
        wire_put_number(&writer, parcel->instance);
        wire_put_number(&writer, parcel->applied);
        encode_staged_items(&writer, parcel->items);
        flow_queue_add(&outflow->forwarder.queue, target, &writer);
    }
    staged_parcels_free(parcels);
    return ok;
}

static void send_outline(struct outflow *outflow, uint32_t target, uint32_t round)
{
    struct shard *shard = outflow->forwarder.shard;
    struct job_table *jobs = &shard->store.jobs;
    struct wire_writer writer = flow_writer(FLOW_OUTLINE, 0, NULL);
    wire_put_number(&writer, round);
    wire_put_number(&writer, shard->gate.incarnation);
    WIRE_PUT(&writer, shard->gate.history);
    pthread_rwlock_rdlock(&jobs->lock);
    wire_put_number(&writer, jobs->restores);
    wire_put_number(&writer, jobs->forgotten);
    wire_put_number(&writer, jobs->count);
    wire_put(&writer, jobs->all, jobs->count * sizeof *jobs->all);
    pthread_rwlock_unlock(&jobs->lock);
    flow_queue_add(&outflow->forwarder.queue, target, &writer);
}

bool outflow_seal(struct outflow *outflow, uint32_t round, bool *is_sealed, struct error *error)
{
    struct shard *shard = outflow->forwarder.shard;
    const struct store_config *config = &shard->store.config;
    if (!gate_try_shut(&shard->gate, SEAL_WAIT_SECONDS)) /* the barrier may fall at any moment */
        return true;
    *is_sealed = outflow_is_level(outflow);
    bool ok =
        check_current(outflow, error) && (!*is_sealed || seal_variables(outflow, round, error));
    FOR_EACH_TARGET(outflow, target) {
        ok = ok && (!*is_sealed || send_staged(outflow, target, round) || fail_no_memory(error));
        if (ok && *is_sealed && config->shard == 0 && target >= config->map.shard_count)
            send_outline(outflow, target, round);
    }
    gate_reopen(&shard->gate);
    return ok;
}
