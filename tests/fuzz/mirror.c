#include "tests/fuzz/mirror.h"

#include <stdlib.h>

#include "server/shard/commit.h"
#include "server/store/catalog.h"
#include "server/store/whole_tensor.h"
#include "tests/fuzz/digest.h"
#include "tests/fuzz/require.h"

/* It holds each variable's rows for a moment under another map too. */
enum { MEMORY_FACTOR = 8 };

static struct shard *original, *mirror;
static struct arena arena; /* of the record in hand */
static struct batch *batch;
static struct error error;
static bool applying;
static uint32_t kinds_seen;

static double read_clock(void)
{
    require(!applying);
    return 1e6;
}

static void *copy_of(const void *from, size_t count, size_t size)
{
    void *copy = arena_copy(&arena, from, count, size);
    require(copy);
    return copy;
}

static void *space_for(size_t count, size_t size)
{
    void *space = arena_zeros(&arena, count, size);
    require(space);
    return space;
}

static struct variable *twin_of(const struct variable *variable)
{
    struct variable *twin = catalog_find(&mirror->store, variable->definition.name);
    require(twin && twin->serial == variable->serial);
    return twin;
}

static struct session *twin_session(const struct session *session)
{
    struct session *twin = sessions_find(&mirror->sessions, session->state.client);
    require(twin);
    return twin;
}

static struct staged_group *twin_group(const struct staged_group *group)
{
    struct staged_group *twin = staging_use(&mirror->staging, group->instance, 0);
    require(twin);
    twin->users--;
    return twin;
}

/* It begins with every third partition, and then gains and loses some, which shuffles its blocks.
 */
static bool give_rows(struct variable *twin)
{
    struct store *store = &mirror->store;
    struct cluster_map *map = &store->config.map;
    bool shuffles =
        !twin->definition.keyed && twin->definition.placement.block_shift != WHOLE_BLOCK_SHIFT;
    map->shard_count += shuffles;
    for (size_t partition = 0; shuffles && partition < PARTITION_COUNT; partition++)
        map->owners[partition] = partition % 3 ? map->shard_count - 1 : store->config.shard;
    bool ok = variable_plan(store, twin, &error) && variable_allocate(store, twin, &error);
    *map = original->store.config.map;
    return ok && (!shuffles || variable_follow_map(store, twin, &error)) &&
           variable_initialize(store, twin, &error);
}

/* One that does not fit here has not fitted the original either, and its drop comes next. */
static struct variable *create_twin(const struct variable *variable)
{
    struct variable *twin = variable_new(&variable->definition);
    require(twin);
    twin->serial = variable->serial;
    twin->hold = variable->hold;
    require(give_rows(twin) || error.code == ERROR_EXHAUSTED);
    return twin;
}

static const uint32_t *twin_rows(const struct variable *variable, const uint32_t *rows,
                                 size_t count)
{
    uint32_t *twins = copy_of(rows, count, sizeof *rows);
    for (size_t i = 0; i < count; i++)
        if (rows[i] != NO_ROW)
            key_table_find(&twin_of(variable)->keyed->table,
                           &variable->keyed->table.entries[rows[i]].key, 1, &twins[i]);
    return twins;
}

static const struct key_change *twin_keys(const struct key_change *change)
{
    struct key_change *twin = copy_of(change, 1, sizeof *change);
    twin->variable = twin_of(change->variable);
    twin->removed = twin_rows(change->variable, change->removed, change->removed_count);
    twin->used = twin_rows(change->variable, change->used, change->used_count);
    twin->new_rows = space_for(change->admission_count, sizeof *twin->new_rows);
    twin->batch = batch;
    int64_t *keys = space_for(change->admission_count, sizeof *keys);
    size_t count = 0;
    for (size_t i = 0; i < change->admission_count; i++)
        if (change->admissions[i].gets_row)
            keys[count++] = change->admissions[i].key;
    require(rows_reserve_keys(&mirror->store, twin->variable, count, &error) &&
            key_table_expect(&twin->variable->keyed->table, keys, count));
    return twin;
}

static void aim_at_twin(struct pass *pass, const char *slot)
{
    struct variable *twin = twin_of(pass->variable);
    struct job job = twin->arrays;
    require(pass->kernel < KERNEL_WRITE || variable_target(twin, slot, &job, &error));
    job.input = pass->update.input;
    job.stages = pass->update.stages;
    struct row_ref *refs = pass->refs ? space_for(pass->ref_count, sizeof *refs) : NULL;
    for (size_t i = 0; refs && i < pass->ref_count; i++) {
        struct row_ref ref = pass->refs[i];
        uint32_t row = NO_ROW;
        if (twin->keyed)
            key_table_find(&twin->keyed->table, &(int64_t){(int64_t)ref.id}, 1, &row);
        ref.row = twin->keyed ? row : row_index_stored(&twin->index, ref.id);
        refs[ref.position] = ref;
    }
    *pass = (struct pass){twin,
                          refs,
                          pass->ref_count,
                          .has_run = pass->has_run,
                          pass->run_first,
                          pass->run_count,
                          job,
                          .kernel = pass->kernel,
                          pass->coefficients};
    require(batch->device->prepare(batch, pass, &arena, &error));
}

static const struct update_set *twin_updates(const struct update_set *set)
{
    struct update_set twin = {batch, copy_of(set->updates, set->count, sizeof *set->updates),
                              set->count};
    size_t scratch_bytes = 0;
    for (size_t i = 0; i < twin.count; i++) {
        aim_at_twin(&twin.updates[i].pass, twin.updates[i].slot);
        size_t bytes = whole_tensor_scratch_bytes(twin.updates[i].pass.variable);
        scratch_bytes = bytes > scratch_bytes ? bytes : scratch_bytes;
    }
    twin.scratch = space_for(scratch_bytes, 1);
    return copy_of(&twin, 1, sizeof twin);
}

static struct staged_item *twin_items(const struct staged_item *items)
{
    struct staged_item *first = NULL;
    for (struct staged_item **link = &first; items; items = items->next, link = &(*link)->next) {
        require((*link = malloc(items->bytes)));
        memcpy(*link, items, items->bytes); /* the mirror works out no mean, so never reads them */
        mirror->store.memory.staged_bytes += staged_cost(items);
    }
    return first;
}

static const struct row_import *twin_import(const struct row_import *import)
{
    struct row_chunk *chunk = copy_of(import->chunk, 1, sizeof *chunk);
    chunk->variable = twin_of(chunk->variable);
    struct store *store = &mirror->store;
    require(!chunk->variable->keyed || chunk->set == ROWS_WAITING ||
            rows_reserve_keys(store, chunk->variable, rows_count_new_keys(store, chunk), &error));
    struct row_import *twin = space_for(1, sizeof *twin);
    require(rows_prepare_import(store, batch, chunk, twin, &error));
    twin->now = import->now;
    return twin;
}

/* Points the record at the mirror's own objects, and allocates what it will take. */
static void translate(struct record *record)
{
    switch (record->kind) {
    case RECORD_CLIENT: {
        struct session *session = session_new(0, 0);
        require(session);
        session->state = record->client.session->state;
        record->client.session = session;
        if (record->client.forgotten)
            record->client.forgotten = twin_session(record->client.forgotten);
        break;
    }
    case RECORD_CREATE:
        record->variable = create_twin(record->variable);
        break;
    case RECORD_HOLD:
        record->hold.variable = twin_of(record->hold.variable);
        break;
    case RECORD_DROP:
        record->variable = twin_of(record->variable);
        break;
    case RECORD_OPTIONS:
        record->options.variable = twin_of(record->options.variable);
        record->options.batch = batch;
        break;
    case RECORD_FREEZE:
        record->freeze.variable = twin_of(record->freeze.variable);
        mirror->store.memory.used_bytes += record->freeze.alterer.bytes;
        break;
    case RECORD_ALTER: {
        struct alteration *twin = copy_of(record->alteration, 1, sizeof *twin);
        twin->variable = twin_of(twin->variable);
        require(alteration_prepare(&mirror->store, batch, twin, &error));
        record->alteration = twin;
        break;
    }
    case RECORD_KEYS:
    case RECORD_DELETE:
        record->keys = twin_keys(record->keys);
        break;
    case RECORD_UPDATES:
        record->updates = twin_updates(record->updates);
        break;
    case RECORD_STAGE:
    case RECORD_UNSTAGE:
    case RECORD_FORGET_STAGED:
        record->staged.group = twin_group(record->staged.group);
        record->staged.items = twin_items(record->staged.items);
        break;
    case RECORD_GROUP:
        require((record->group.draft = group_copy(record->group.draft)));
        break;
    case RECORD_RELOAD:
        record->reload.variable = twin_of(record->reload.variable);
        break;
    case RECORD_ROWS:
        record->rows = twin_import(record->rows);
        break;
    case RECORD_MARKS_ONLY:
    case RECORD_JOB:
    case RECORD_HISTORY:
    case RECORD_GATE:
    case RECORD_SERIALS:
    case RECORD_KIND_COUNT:
        break;
    }
}

static void follow(struct shard *shard, const struct record *given)
{
    struct device *device = shard->store.config.device;
    require((batch = device->begin(device, &error)));
    struct record record = *given;
    translate(&record);
    struct outcome outcome;
    if (given->outcome) {
        outcome = *given->outcome;
        outcome.session = twin_session(outcome.session);
        record.outcome = &outcome;
    }
    struct applied_step applied;
    if (given->applied) {
        applied = (struct applied_step){twin_group(given->applied->group), given->applied->step};
        record.applied = &applied;
    }
    applying = true;
    shard_commit(mirror, &record);
    applying = false;
    if (record.kind == RECORD_CREATE)
        variable_release(&mirror->store, record.variable);
    kinds_seen |= 1U << record.kind;
    device->end(batch);
    arena_free(&arena);
}

void mirror_start(struct shard *shard)
{
    original = shard;
    struct store_config config = shard->store.config;
    config.memory_limit_bytes *= MEMORY_FACTOR;
    config.clock = read_clock;
    require((mirror = shard_new(&config, shard->sessions.limit)));
    mirror->gate.incarnation = shard->gate.incarnation;
    shard->on_commit = follow;
}

void mirror_stop(void)
{
    original->on_commit = NULL;
    shard_free(mirror);
}

bool mirror_agrees(void)
{
    return digest_of_shard(mirror) == digest_of_shard(original);
}

uint32_t mirror_kinds_seen(void)
{
    return kinds_seen;
}
