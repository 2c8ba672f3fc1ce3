/*
 * The records of decoding.h that have rows: it finds where this shard stores them, and leaves out
 * those that a fill or a flow has yet to bring.
 */
#include <stdio.h>
#include <string.h>

#include "server/replication/decoding.h"
#include "server/replication/pieces.h"
#include "server/replication/replay.h"
#include "server/store/keyed/space.h"
#include "server/store/whole_tensor.h"

struct keys {
    const int64_t *all;
    size_t count;
};

static struct keys take_keys(struct wire_reader *reader)
{
    size_t count = wire_get_number(reader);
    return (struct keys){wire_take(reader, count, sizeof(int64_t)), count};
}

/* NULL if memory has run out. */
static uint32_t *find_rows(struct decoding *decoding, struct variable *variable, struct keys keys)
{
    uint32_t *rows = arena_array(&decoding->arena, keys.count, sizeof *rows);
    if (rows)
        key_table_find(&variable->keyed->table, keys.all, keys.count, rows);
    return rows;
}

/* A standby has no more to spare than its primary, so that all that fits there fits here. */
static bool make_room(struct decoding *decoding, struct variable *variable, uint64_t rows,
                      uint64_t capacity)
{
    return keyed_grow(decoding->store, decoding->batch, variable, rows,
                      decoding->subject ? UINT64_MAX : capacity, decoding->error) ||
           fail_within(decoding->error, "variable '%s'", variable->definition.name);
}

static bool expect_new_keys(struct decoding *decoding, struct key_change *change, uint64_t capacity)
{
    struct key_table *table = &change->variable->keyed->table;
    int64_t *keys = arena_array(&decoding->arena, change->admission_count, sizeof *keys);
    change->new_rows =
        arena_array(&decoding->arena, change->admission_count, sizeof(struct row_ref));
    if (!keys || !change->new_rows)
        return fail_no_memory(decoding->error);
    size_t count = 0, freed = 0;
    for (size_t i = 0; i < change->admission_count; i++)
        if (change->admissions[i].gets_row)
            keys[count++] = change->admissions[i].key;
    for (size_t i = 0; i < change->removed_count; i++)
        freed += change->removed[i] != NO_ROW;
    return !count ||
           (make_room(decoding, change->variable, table->count - freed + count, capacity) &&
            (key_table_expect(table, keys, count) || fail_no_memory(decoding->error)));
}

bool decode_keys(struct decoding *decoding)
{
    struct wire_reader *reader = decoding->reader;
    struct variable *variable = decode_name(decoding);
    struct keys removed = take_keys(reader), used = take_keys(reader);
    struct key_change draft = {variable, .removed_count = removed.count, .used_count = used.count,
                               .batch = decoding->batch};
    uint64_t capacity = wire_get_number(reader);
    draft.now = wire_get_number(reader);
    draft.admission_count = wire_get_number(reader);
    draft.admissions = wire_take(reader, draft.admission_count, sizeof *draft.admissions);
    if (!variable || !variable->keyed || reader->has_failed) {
        decoding->record.kind = RECORD_MARKS_ONLY;
        return true;
    }
    draft.removed = find_rows(decoding, variable, removed);
    draft.used = find_rows(decoding, variable, used);
    struct key_change *change = arena_copy(&decoding->arena, &draft, 1, sizeof draft);
    decoding->record.keys = change;
    return change && draft.removed && draft.used ? expect_new_keys(decoding, change, capacity)
                                                 : fail_no_memory(decoding->error);
}

/* The ordinal before which a fixed-size variable has its rows. */
static uint64_t present_end(const struct variable *variable)
{
    bool is_trimmed = variable->is_partial && !variable->definition.push_rules.whole_tensor;
    return is_trimmed ? variable->present_rows : variable->index.row_count;
}

/* The input of the rows that are here moves up, to close the gaps. */
static bool aim_at_ids(struct decoding *decoding, struct pass *pass, struct keys ids, char *input,
                       size_t input_row_bytes)
{
    struct variable *variable = pass->variable;
    const struct row_index *index = &variable->index;
    const uint32_t *rows = variable->keyed ? find_rows(decoding, variable, ids) : NULL;
    pass->refs = arena_array(&decoding->arena, ids.count, sizeof *pass->refs);
    if (!pass->refs || (variable->keyed && !rows))
        return fail_no_memory(decoding->error);
    for (size_t i = 0; i < ids.count; i++) {
        uint64_t id = (uint64_t)ids.all[i];
        bool is_here = rows ? rows[i] != NO_ROW
                            : id < index->id_count && row_index_has(index, id) &&
                                  (!variable->is_partial ||
                                   row_index_ordinal(index, id) < present_end(variable));
        if (!is_here && !variable->is_partial && !(rows && decoding->subject))
            return fail_diverged(decoding, "it lacks a row");
        if (!is_here)
            continue;
        size_t position = pass->ref_count++;
        pass->refs[position] =
            (struct row_ref){rows ? rows[i] : row_index_stored(index, id), position, id};
        if (position != i)
            memcpy(input + position * input_row_bytes, input + i * input_row_bytes,
                   input_row_bytes);
    }
    return true;
}

/* It leaves the update without a variable if that has gone. */
static bool decode_update(struct decoding *decoding, struct update *update)
{
    struct wire_reader *reader = decoding->reader;
    struct variable *variable = decode_name(decoding);
    const char *slot = wire_get_text(reader);
    struct wire_update given;
    WIRE_GET(reader, given);
    struct keys ids = {wire_take(reader, given.ref_count, sizeof(int64_t)), given.ref_count};
    char *input = wire_take(reader, given.input_bytes, 1);
    *update = (struct update){{variable, .has_run = given.has_run, .kernel = given.kernel,
                               .coefficients = given.coefficients},
                              given.simplex,
                              slot[0] ? slot : NULL,
                              given.settles,
                              given.step,
                              given.continues,
                              given.goes_on,
                              given.draw};
    if (!check_read(decoding) || !variable)
        return !reader->has_failed;
    struct pass *pass = &update->pass;
    pass->update = variable->arrays;
    if (given.kernel >= KERNEL_WRITE &&
        !variable_target(variable, update->slot, &pass->update, decoding->error))
        return false;
    pass->update.input = input;
    pass->update.stages = given.stages;
    size_t bytes =
        row_bytes((struct row_format){variable_format(variable).dtype, pass->update.width});
    if ((unsigned)given.kernel >= KERNEL_SETTLE ||
        given.input_bytes != (given.has_refs ? ids.count : given.run_count) * bytes ||
        given.run_first + given.run_count > variable->index.row_count)
        return fail_diverged(decoding, "an update does not suit its variable");
    uint64_t end = given.run_first + given.run_count;
    end = end < present_end(variable) ? end : present_end(variable);
    pass->run_first = given.run_first;
    pass->run_count = end > given.run_first ? end - given.run_first : 0;
    return (!given.has_refs || aim_at_ids(decoding, pass, ids, input, bytes)) &&
           decoding->batch->device->prepare(decoding->batch, pass, &decoding->arena,
                                            decoding->error);
}

bool decode_updates(struct decoding *decoding)
{
    struct arena *arena = &decoding->arena;
    size_t count = wire_get_number(decoding->reader), scratch_bytes = 0;
    bool has_no_order = wire_get_number(decoding->reader);
    struct update_set *set = arena_zeros(arena, 1, sizeof *set);
    const struct pass **passes = arena_array(arena, count, sizeof *passes);
    if (!set || !passes || !(set->updates = arena_array(arena, count, sizeof *set->updates)))
        return fail_no_memory(decoding->error);
    for (size_t i = 0; i < count; i++) {
        struct update *update = &set->updates[set->count];
        if (!decode_update(decoding, update))
            return false;
        if (!update->pass.variable)
            continue;
        passes[set->count++] = &update->pass;
        size_t bytes = whole_tensor_scratch_bytes(update->pass.variable);
        scratch_bytes = bytes > scratch_bytes ? bytes : scratch_bytes;
    }
    set->batch = decoding->batch;
    set->together = has_no_order && set->batch->device->start_together ? passes : NULL;
    decoding->record.updates = set;
    return (set->scratch = arena_array(arena, scratch_bytes, 1)) || fail_no_memory(decoding->error);
}

/* A chunk's count and ids. */
static void take_runs(struct wire_reader *reader, struct row_chunk *chunk)
{
    chunk->capacity = chunk->count = wire_get_number(reader);
    chunk->run_count = wire_get_number(reader);
    chunk->runs = wire_take(reader, chunk->run_count, sizeof *chunk->runs);
}

/* A variable may be dropped while a piece of it is read, so its columns may have to be skipped. */
bool decode_rows(struct decoding *decoding)
{
    struct wire_reader *reader = decoding->reader;
    struct row_chunk *chunk = arena_zeros(&decoding->arena, 1, sizeof *chunk);
    struct row_import *import = arena_array(&decoding->arena, 1, sizeof *import);
    if (!chunk || !import)
        return fail_no_memory(decoding->error);
    struct variable *variable = chunk->variable = decode_name(decoding);
    chunk->is_replayed = true;
    chunk->set = (enum row_set)(wire_get_number(reader) % ROW_SET_COUNT);
    uint64_t now = wire_get_number(reader), capacity = wire_get_number(reader);
    take_runs(reader, chunk);
    if (variable)
        chunk->list = rows_columns(variable, chunk->set);
    size_t column_count = wire_get_number(reader);
    for (size_t i = 0; i < column_count && i < MAX_COLUMNS; i++) {
        size_t bytes = wire_get_number(reader);
        chunk->columns[i] = wire_take(reader, chunk->count, bytes);
        if (variable &&
            (column_count != chunk->list.count || bytes != chunk->list.columns[i].row_bytes))
            return fail_diverged(decoding, "rows do not suit their variable");
    }
    if (!variable || reader->has_failed) {
        decoding->record.kind = RECORD_MARKS_ONLY;
        return true;
    }
    bool ok = (!variable->keyed || chunk->set == ROWS_WAITING ||
               make_room(decoding, variable,
                         variable->keyed->table.count + rows_count_new_keys(decoding->store, chunk),
                         capacity)) &&
              rows_prepare_import(decoding->store, decoding->batch, chunk, import, decoding->error);
    import->now = now;
    decoding->record.rows = import;
    return ok;
}

bool replay_variable_end(struct decoding *decoding)
{
    struct variable *variable = decode_name(decoding);
    size_t count = wire_get_number(decoding->reader);
    const void *buckets = wire_take(decoding->reader, count, sizeof(struct admission_bucket));
    if (!variable || !buckets)
        return true;
    if (count != (variable->keyed ? variable->keyed->admission.bucket_count : 0))
        return fail_diverged(decoding, "its counts for admission have another size");
    if (count)
        memcpy(variable->keyed->admission.buckets, buckets,
               count * sizeof(struct admission_bucket));
    variable->is_partial = false;
    return true;
}

static void note_difference(struct replay *replay, const struct variable *variable)
{
    if (!replay->running.differences++)
        snprintf(replay->running.variable, sizeof replay->running.variable, "%s",
                 variable->definition.name);
}

bool replay_check_rows(struct decoding *decoding)
{
    struct variable *variable = decode_name(decoding);
    uint64_t hash = wire_get_number(decoding->reader);
    struct row_chunk named = {0};
    take_runs(decoding->reader, &named);
    struct keys keys = take_keys(decoding->reader);
    if (!variable || variable->is_partial || decoding->reader->has_failed)
        return true;
    struct row_chunk chunk;
    const uint32_t *rows = variable->keyed ? find_rows(decoding, variable, keys) : NULL;
    if (!row_chunk_init(&chunk, variable, ROWS_FULL, named.count, &decoding->arena) ||
        (variable->keyed && !rows))
        return fail_no_memory(decoding->error);
    bool is_there = named.count <= chunk.capacity;
    for (size_t i = 0; rows && i < keys.count; i++)
        is_there &= rows[i] != NO_ROW;
    chunk.count = named.count;
    chunk.runs = named.runs;
    chunk.run_count = named.run_count;
    if (is_there && !piece_read(decoding->batch, &chunk, rows, decoding->error))
        return false;
    if (!is_there || piece_hash(&chunk) != hash)
        note_difference(decoding->replay, variable);
    return true;
}

bool replay_check_variable(struct decoding *decoding)
{
    struct variable *variable = decode_name(decoding);
    uint64_t hash = wire_get_number(decoding->reader);
    if (variable && !variable->is_partial && variable_hash(variable) != hash)
        note_difference(decoding->replay, variable);
    return true;
}
