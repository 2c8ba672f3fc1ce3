#include "server/replication/copy.h"

#include <string.h>
#include <unistd.h>

#include "common/locks.h"
#include "server/replication/format.h"
#include "server/replication/outline.h"
#include "server/replication/pieces.h"
#include "server/shard/jobs.h"
#include "server/store/catalog.h"

enum { FIRST_TRY_US = 5000, LONGEST_TRY_US = 1000000, PAUSE_US = 5000 };

/*
 * Going through one variable. It has a reference only while it reads a piece, so that a drop or a
 * restore frees the memory at once.
 */
struct walk {
    struct copy *copy;
    char name[LIMIT_NAME_BYTES + 1];
    uint64_t birth;
    struct variable *variable;
    struct row_chunk chunk;
    uint32_t *rows; /* of a keyed variable's chunk */
    struct run_cursor ids;
    uint64_t next; /* ordinal, or stored row */
    bool has_ended;
};

static bool check_wanted(const struct copy *copy, struct error *error)
{
    return !copy->is_cancelled || fail(error, ERROR_CANCELLED, "it was cancelled");
}

/* Commits wait behind each try for the cut, so tries start short. */
static bool send_outline(struct copy *copy, struct error *error)
{
    pthread_rwlock_t *cut = &copy->shard->log->cut;
    struct wire_writer writer = oplog_writer();
    for (int64_t try_us = FIRST_TRY_US; check_wanted(copy, error);) {
        if (!rwlock_try_for(cut, try_us)) {
            usleep((useconds_t)(2 * try_us));
            try_us += try_us < LONGEST_TRY_US ? try_us / 4 : 0;
            continue;
        }
        bool is_written = outline_write(&writer, copy->shard);
        if (is_written) {
            oplog_attach(copy->reader);
            oplog_add(copy->log, copy->reader, &writer);
        }
        pthread_rwlock_unlock(cut);
        if (is_written)
            return true;
        usleep(PAUSE_US);
    }
    wire_free(&writer);
    return false;
}

/* It takes the gate. A restore changes rows with no other lock, so it is waited out. */
static bool enter(struct copy *copy, struct error *error)
{
    while (check_wanted(copy, error)) {
        if (!oplog_has_room(copy->log, copy->reader))
            continue;
        pthread_rwlock_rdlock(&copy->shard->gate.lock);
        if (!shard_is_restoring(copy->shard))
            return true;
        pthread_rwlock_unlock(&copy->shard->gate.lock);
        usleep(PAUSE_US);
    }
    return false;
}

static void name_next_rows(struct walk *walk)
{
    struct row_chunk *chunk = &walk->chunk;
    const struct keyed *keyed = walk->variable->keyed;
    if (!keyed) {
        uint64_t left = walk->variable->index.row_count - walk->next;
        chunk->count = left < chunk->capacity ? left : chunk->capacity;
        walk->next += chunk->count;
        row_chunk_name_rows(chunk, &walk->ids);
        return;
    }
    for (chunk->count = 0;
         chunk->count < chunk->capacity &&
         (walk->next = key_table_next(&keyed->table, walk->next)) < keyed->table.end;
         walk->next++)
        if (keyed_has_row(keyed, walk->next))
            walk->rows[chunk->count++] = (uint32_t)walk->next;
}

static void put_rows(struct wire_writer *writer, const struct walk *walk)
{
    const struct row_chunk *chunk = &walk->chunk;
    encode_head(writer, walk->copy->reader ? COPY_ROWS : CHECK_ROWS);
    if (walk->copy->reader) {
        encode_rows(writer, chunk, 0);
        return;
    }
    size_t key_count = walk->variable->keyed ? chunk->count : 0;
    encode_name(writer, walk->variable);
    wire_put_number(writer, piece_hash(chunk));
    encode_runs(writer, chunk);
    wire_put_number(writer, key_count);
    wire_put(writer, chunk->columns[chunk->list.keys], key_count * sizeof(int64_t));
}

static void put_end(struct wire_writer *writer, const struct walk *walk)
{
    struct variable *variable = walk->variable;
    encode_head(writer, walk->copy->reader ? COPY_VARIABLE_END : CHECK_VARIABLE);
    encode_name(writer, variable);
    if (!walk->copy->reader) {
        wire_put_number(writer, variable_hash(variable));
        return;
    }
    /* Whole, since where a count goes depends on all the others. */
    struct admission admission =
        variable->keyed ? variable->keyed->admission : (struct admission){0};
    wire_put_number(writer, admission.bucket_count);
    wire_put(writer, admission.buckets, admission.bucket_count * sizeof *admission.buckets);
}

/* A rule that needs all rows at once gets them with no push in between. */
static bool send_piece(struct walk *walk, struct batch *batch, struct error *error)
{
    struct copy *copy = walk->copy;
    struct variable *variable = walk->variable;
    struct wire_writer writer = oplog_writer();
    bool ok;
    pthread_rwlock_wrlock(&variable->turn);
    keyed_hold(variable->keyed);
    do {
        name_next_rows(walk);
        walk->has_ended = walk->chunk.count < walk->chunk.capacity;
        ok = !walk->chunk.count || piece_read(batch, &walk->chunk, walk->rows, error);
        if (ok && walk->chunk.count)
            put_rows(&writer, walk);
        copy->done_bytes += walk->chunk.count * walk->chunk.list.row_bytes;
    } while (ok && !walk->has_ended && variable->definition.push_rules.whole_tensor);
    if (ok && walk->has_ended)
        put_end(&writer, walk);
    oplog_add(copy->log, copy->reader, &writer);
    keyed_release(variable->keyed);
    pthread_rwlock_unlock(&variable->turn);
    return ok;
}

static uint64_t rows_of(const struct variable *variable)
{
    return variable->keyed ? variable->keyed->row_count : variable->index.row_count;
}

/* False if it has gone. */
static bool find_again(struct walk *walk)
{
    struct store *store = &walk->copy->shard->store;
    pthread_rwlock_rdlock(&store->catalog_lock);
    struct variable *variable = catalog_find(store, walk->name);
    if ((walk->variable = variable && variable->birth == walk->birth ? variable : NULL))
        variable->references++;
    pthread_rwlock_unlock(&store->catalog_lock);
    return walk->variable;
}

static bool take_step(struct walk *walk, struct error *error)
{
    struct store *store = &walk->copy->shard->store;
    struct device *device = store->config.device;
    if ((walk->has_ended = !find_again(walk)))
        return true;
    struct batch *batch = device->begin(device, error);
    bool ok = batch && send_piece(walk, batch, error);
    if (batch)
        device->end(batch);
    variable_release(store, walk->variable);
    return ok;
}

/* It takes over what acquire_next gave. */
static bool walk_through(struct copy *copy, struct variable *variable, struct error *error)
{
    struct store *store = &copy->shard->store;
    const struct definition *definition = &variable->definition;
    struct arena arena = {0};
    struct walk walk = {copy, .birth = variable->birth,
                        .ids = {definition->placement, &store->config.map, store->config.shard, 0,
                                definition->rows}};
    memcpy(walk.name, definition->name, sizeof walk.name);
    pthread_rwlock_rdlock(&store->catalog_lock);
    bool lacks_rows = variable->hold.state == VARIABLE_FILLING;
    pthread_rwlock_unlock(&store->catalog_lock);
    walk.has_ended = !copy->reader && (definition->locking != LOCKING_MUTEX || lacks_rows);
    ++*(walk.has_ended ? &copy->skipped : &copy->compared);
    /* Keys may come meanwhile, faster than a small chunk would take them. */
    uint64_t rows = variable->keyed ? UINT64_MAX : rows_of(variable) + 1;
    bool ok = (row_chunk_init(&walk.chunk, variable, ROWS_FULL, rows, &arena) &&
               (walk.rows = arena_array(&arena, walk.chunk.capacity, sizeof *walk.rows))) ||
              fail_no_memory(error);
    if (variable->keyed)
        keyed_pin(variable->keyed);
    variable_release(store, variable);
    while (ok && !walk.has_ended && (ok = enter(copy, error))) {
        ok = take_step(&walk, error);
        pthread_rwlock_unlock(&copy->shard->gate.lock);
    }
    if (find_again(&walk)) {
        if (walk.variable->keyed)
            keyed_unpin(walk.variable->keyed);
        walk.variable->saves--;
        variable_release(store, walk.variable);
    }
    arena_free(&arena);
    return ok;
}

/* The next after `name` that has rows, in any state. Like a save, it keeps alterations away. */
static struct variable *acquire_next(struct store *store, const char *name)
{
    for (;; usleep(PAUSE_US)) {
        pthread_rwlock_rdlock(&store->catalog_lock);
        size_t at = catalog_position(store, name) + (catalog_find(store, name) ? 1 : 0);
        while (at < store->variable_count &&
               store->variables[at]->hold.state == VARIABLE_INITIALIZING)
            at++;
        struct variable *variable = at < store->variable_count ? store->variables[at] : NULL;
        bool must_wait = variable && variable->has_sole_user;
        if (variable && !must_wait) {
            variable->references++;
            variable->saves++;
        }
        pthread_rwlock_unlock(&store->catalog_lock);
        if (!must_wait)
            return variable;
        store->has_kept_waiting = true;
    }
}

/* An outline has nothing of a move, so a fill has that undone first: a standby matters more. */
static bool hold_map_still(struct copy *copy, struct error *error)
{
    struct shard *shard = copy->shard;
    for (; check_wanted(copy, error); usleep(PAUSE_US)) {
        pthread_rwlock_rdlock(&shard->gate.lock);
        enum move_phase phase = shard->move.phase;
        bool may_begin = phase == MOVE_NONE || (phase == MOVE_COPYING && !copy->reader);
        shard->copies += may_begin;
        if (!may_begin && phase == MOVE_COPYING)
            shard->move_spoiler = "a standby has to be filled";
        pthread_rwlock_unlock(&shard->gate.lock);
        if (may_begin)
            return true;
    }
    return false;
}

static bool go_through(struct copy *copy, struct error *error)
{
    struct store *store = &copy->shard->store;
    uint64_t overhead = catalog_count(store) * store->config.overhead_bytes;
    uint64_t used = store->memory.used_bytes;
    copy->total_bytes = used > overhead ? used - overhead : 0;
    bool ok = !copy->reader || send_outline(copy, error);
    char name[LIMIT_NAME_BYTES + 1] = "";
    for (struct variable *variable; ok && (variable = acquire_next(store, name));) {
        memcpy(name, variable->definition.name, sizeof name);
        ok = walk_through(copy, variable, error);
    }
    if (!ok)
        return false;
    struct wire_writer writer = oplog_writer();
    encode_head(&writer, copy->reader ? COPY_END : CHECK_END);
    if (!copy->reader)
        wire_put_number(&writer, copy->id);
    oplog_add(copy->log, copy->reader, &writer);
    copy->total_bytes = copy->done_bytes;
    return true;
}

bool copy_run(struct copy *copy, struct error *error)
{
    if (!hold_map_still(copy, error))
        return false;
    bool ok = go_through(copy, error);
    copy->shard->copies--;
    return ok;
}
