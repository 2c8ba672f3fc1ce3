#include "server/replication/replay.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "server/replication/decoding.h"
#include "server/store/growth.h"
#include "server/store/moving.h"

uint64_t oplog_format(void)
{
    const uint64_t facts[] = {FORMAT_VERSION,
                              WIRE_KIND_COUNT,
                              KERNEL_COUNT,
                              sizeof(struct definition),
                              sizeof(struct progress),
                              sizeof(struct hold),
                              sizeof(struct alterer),
                              sizeof(struct session_state),
                              sizeof(struct wire_update),
                              sizeof(struct staged_item),
                              sizeof(struct group),
                              sizeof(struct member),
                              sizeof(struct job_entry),
                              sizeof(struct history),
                              sizeof(struct move_state)};
    uint64_t hash = XXH3_64bits(facts, sizeof facts);
    for (size_t id = 0; id < RULE_COUNT; id++)
        hash = XXH3_64bits_withSeed(rules[id]->name, strlen(rules[id]->name), hash);
    for (size_t id = 0; id < OPTION_COUNT; id++)
        if (option_specs[id].name)
            hash = XXH3_64bits_withSeed(option_specs[id].name, strlen(option_specs[id].name), hash);
    return hash;
}

static void *take_optional(struct wire_reader *reader, size_t size)
{
    return wire_get_number(reader) ? wire_take(reader, 1, size) : NULL;
}

static struct progress *take_progress(struct wire_reader *reader)
{
    struct progress *progress = take_optional(reader, sizeof *progress);
    if (progress)
        find_rule(reader, &progress->optimizer);
    return progress;
}

static bool decode_client(struct decoding *decoding)
{
    struct wire_reader *reader = decoding->reader;
    struct sessions *sessions = &decoding->replay->shard->sessions;
    const struct session_state *state = wire_take(reader, 1, sizeof *state);
    struct session *forgotten = sessions_find(sessions, wire_get_number(reader));
    uint64_t spread_push = wire_get_number(reader), refused_sequence = wire_get_number(reader);
    const char *refusal = wire_get_text(reader);
    if (!check_read(decoding))
        return false;
    if (!forgotten && sessions->count == sessions->limit)
        return fail_diverged(decoding, "it has too many clients");
    struct session *session = session_new(0, 0);
    if (!session)
        return fail_no_memory(decoding->error);
    session->state = *state;
    session->finished = session->spread_push = spread_push;
    session->refused_sequence = refused_sequence;
    session->refusal = refusal[0] ? strdup(refusal) : NULL;
    decoding->record.client.session = session;
    decoding->record.client.forgotten = forgotten;
    return true;
}

/* The rows of a partial one are left untouched, so that their pages come as they are filled. */
static bool give_rows(struct decoding *decoding, struct variable *variable)
{
    struct store *store = decoding->store;
    struct error *error = decoding->error;
    bool starts = !variable->is_partial || variable->definition.push_rules.whole_tensor;
    return (variable_plan(store, variable, error) && variable_allocate(store, variable, error) &&
            (!starts || variable_initialize(store, variable, error))) ||
           fail_within(error, "variable '%s'", variable->definition.name);
}

/* One that is still INITIALIZING gets its rows only once the primary has found room for them. */
static bool decode_create(struct decoding *decoding, bool is_partial)
{
    struct wire_reader *reader = decoding->reader;
    struct definition definition;
    WIRE_GET(reader, definition);
    find_rule(reader, &definition.optimizer);
    definition.name[LIMIT_NAME_BYTES] = '\0';
    if (!check_read(decoding))
        return false;
    if (catalog_find(decoding->store, definition.name) ||
        decoding->store->variable_count == LIMIT_VARIABLES)
        return fail_diverged(decoding, "it has no place for a new variable");
    struct variable *variable = decoding->record.variable = variable_new(&definition);
    if (!variable)
        return fail_no_memory(decoding->error);
    WIRE_GET(reader, variable->hold);
    WIRE_GET(reader, variable->progress);
    find_rule(reader, &variable->progress.optimizer);
    WIRE_GET(reader, variable->alterer);
    decoding->store->memory.used_bytes += variable->alterer.bytes;
    variable->serial = wire_get_number(reader);
    variable->step_goes_on = wire_get_number(reader);
    variable->key_seed = wire_get_number(reader);
    variable->scan_tag = wire_get_number(reader);
    variable->is_frozen = variable->progress.pending.alteration != 0;
    variable->is_partial = is_partial;
    variable->is_restoring = true; /* quotas are the primary's to enforce */
    return check_read(decoding) &&
           (variable->hold.state == VARIABLE_INITIALIZING || give_rows(decoding, variable));
}

static bool decode_hold(struct decoding *decoding, struct variable *variable)
{
    struct record *record = &decoding->record;
    record->hold.variable = variable;
    WIRE_GET(decoding->reader, record->hold.hold);
    record->hold.serial = wire_get_number(decoding->reader);
    record->hold.progress = take_progress(decoding->reader);
    struct shard *shard = decoding->replay->shard;
    if (record->hold.hold.ready_at >
        shard->changes + 1) /* the primary counts some without records */
        shard->changes = record->hold.hold.ready_at - 1;
    return !variable || variable->hold.state != VARIABLE_INITIALIZING ||
           give_rows(decoding, variable);
}

static bool decode_alter(struct decoding *decoding, struct variable *variable)
{
    struct definition *definition = take_optional(decoding->reader, sizeof *definition);
    if (definition)
        find_rule(decoding->reader, &definition->optimizer);
    struct alteration draft = {variable, definition, take_progress(decoding->reader)};
    draft.keeps_slots = wire_get_number(decoding->reader);
    struct alteration *alteration = arena_copy(&decoding->arena, &draft, 1, sizeof draft);
    decoding->record.alteration = alteration;
    return check_read(decoding) && (alteration || fail_no_memory(decoding->error)) &&
           (!variable ||
            alteration_prepare(decoding->store, decoding->batch, alteration, decoding->error));
}

/* The kinds that begin with a variable's name, and have no rows. */
static bool decode_for_variable(struct decoding *decoding)
{
    struct wire_reader *reader = decoding->reader;
    struct record *record = &decoding->record;
    struct variable *variable = decode_name(decoding);
    bool ok = true;
    if (record->kind == RECORD_HOLD) {
        ok = decode_hold(decoding, variable);
    } else if (record->kind == RECORD_ALTER) {
        ok = decode_alter(decoding, variable);
    } else if (record->kind == RECORD_GROW) {
        record->variable = variable;
        ok = !variable || growth_prepare(decoding->store, variable, decoding->error);
    } else if (record->kind == RECORD_RENAME) {
        record->variable = variable;
    } else if (record->kind == RECORD_DROP) {
        record->variable = variable;
        if (wire_get_number(reader) && variable)
            drops_add(&decoding->replay->shard->drops, drops_hash(variable->definition.name));
    } else if (record->kind == RECORD_OPTIONS) {
        struct optimizer *optimizer = wire_take(reader, 1, sizeof *optimizer);
        if (optimizer)
            find_rule(reader, optimizer);
        record->options.variable = variable;
        record->options.optimizer = optimizer;
        record->options.revision = wire_get_number(reader);
        record->options.batch = decoding->batch;
    } else if (record->kind == RECORD_FREEZE) {
        record->freeze.variable = variable;
        WIRE_GET(reader, record->freeze.pending);
        WIRE_GET(reader, record->freeze.alterer);
        decoding->store->memory.used_bytes += variable ? record->freeze.alterer.bytes : 0;
    } else {
        record->reload.variable = variable;
        record->reload.progress = take_progress(reader);
    }
    if (!variable)
        record->kind = RECORD_MARKS_ONLY;
    return ok;
}

static struct staged_group *find_staged_group(struct decoding *decoding)
{
    struct staged_group *group =
        staging_use(&decoding->replay->shard->staging, wire_get_number(decoding->reader),
                    decoding->store->config.clock());
    if (group)
        group->users--;
    return group;
}

bool decode_staged_items(struct wire_reader *reader, struct staged_item **items)
{
    for (size_t bytes; (bytes = wire_get_number(reader)) >= sizeof **items;) {
        const void *sent = wire_take(reader, bytes, 1);
        struct staged_item *item = sent ? malloc(bytes) : NULL;
        if (!item)
            return false;
        memcpy(item, sent, bytes);
        int64_t *ids = (int64_t *)(item + 1);
        item->values = (const char *)(ids + (item->ids ? item->row_count : 0));
        item->ids = item->ids ? ids : NULL;
        item->next = NULL;
        *items = item;
        items = &item->next;
    }
    return true;
}

static bool decode_staged(struct decoding *decoding)
{
    struct wire_reader *reader = decoding->reader;
    struct record *record = &decoding->record;
    record->staged.group = find_staged_group(decoding);
    record->staged.scope = (enum discard_scope)wire_get_number(reader);
    WIRE_GET(reader, record->staged.tag);
    bool ok = record->staged.group && decode_staged_items(reader, &record->staged.items);
    for (const struct staged_item *item = record->staged.items; item; item = item->next)
        memory_count_staged(&decoding->store->memory, staged_cost(item));
    if (check_read(decoding) && (ok || fail_no_memory(decoding->error)))
        return true;
    staged_items_free(&decoding->replay->shard->staging, record->staged.items);
    return false;
}

static bool decode_move(struct decoding *decoding)
{
    struct store *store = decoding->store;
    const struct move_state *move = decoding->record.move =
        wire_take(decoding->reader, 1, sizeof *move);
    bool ok = check_read(decoding);
    for (size_t i = 0; ok && move->phase == MOVE_PREPARED && i < store->variable_count; i++)
        ok = variable_plan_next(store, store->variables[i], decoding->error);
    return ok;
}

static bool decode_guest(struct decoding *decoding)
{
    struct record *record = &decoding->record;
    struct variable *host = record->guest.host = decode_name(decoding);
    record->guest.source = (uint32_t)wire_get_number(decoding->reader);
    if (!host)
        record->kind = RECORD_MARKS_ONLY;
    return check_read(decoding) &&
           (!host || (variable_plan_next(decoding->store, host, decoding->error) &&
                      (record->guest.passage = passage_from(
                           decoding->store, host, record->guest.source, decoding->error))));
}

static bool decode_group(struct decoding *decoding)
{
    struct wire_reader *reader = decoding->reader;
    struct coordinator *coordinator = &decoding->replay->shard->coordinator;
    size_t place = decoding->record.group.place = wire_get_number(reader);
    WIRE_GET(reader, coordinator->now);
    struct group group;
    WIRE_GET(reader, group);
    group.members = wire_take(reader, group.settings.size, sizeof *group.members);
    group.decision.gradients = wire_take(reader, group.decision.count, sizeof(uint64_t));
    reader->has_failed |= place > coordinator->group_count || place == LIMIT_GROUPS;
    return check_read(decoding) &&
           ((decoding->record.group.draft = group_copy(&group)) || fail_no_memory(decoding->error));
}

static bool decode_change(struct decoding *decoding, unsigned kind)
{
    struct wire_reader *reader = decoding->reader;
    struct record *record = &decoding->record;
    switch (record->kind) {
    case RECORD_CLIENT:
        return decode_client(decoding);
    case RECORD_CREATE:
        return decode_create(decoding, kind == COPY_PARTIAL);
    case RECORD_HOLD:
    case RECORD_DROP:
    case RECORD_OPTIONS:
    case RECORD_FREEZE:
    case RECORD_ALTER:
    case RECORD_GROW:
    case RECORD_RENAME:
    case RECORD_RELOAD:
        return decode_for_variable(decoding);
    case RECORD_KEYS:
    case RECORD_DELETE:
        return decode_keys(decoding);
    case RECORD_UPDATES:
        return decode_updates(decoding);
    case RECORD_ROWS:
        return decode_rows(decoding);
    case RECORD_STAGE:
    case RECORD_UNSTAGE:
    case RECORD_FORGET_STAGED:
        return decode_staged(decoding);
    case RECORD_GROUP:
        return decode_group(decoding);
    case RECORD_JOB:
        record->job.place = wire_get_number(reader);
        record->job.entry = wire_take(reader, 1, sizeof *record->job.entry);
        reader->has_failed |= record->job.place >= LIMIT_JOBS;
        break;
    case RECORD_HISTORY:
        record->history.known = wire_take(reader, 1, sizeof *record->history.known);
        record->history.runs = take_optional(reader, sizeof *record->history.runs);
        break;
    case RECORD_GATE:
        record->gate.state = (enum gate_state)wire_get_number(reader);
        record->gate.incarnation = wire_get_number(reader);
        record->gate.history = wire_get_text(reader);
        break;
    case RECORD_SERIALS:
        record->serials.last = wire_get_number(reader);
        record->serials.serials =
            wire_take(reader, decoding->store->variable_count, sizeof(int64_t));
        break;
    case RECORD_MOVE:
        return decode_move(decoding);
    case RECORD_GUEST:
        return decode_guest(decoding);
    case RECORD_MOVE_END:
        record->switches = wire_get_number(reader);
        break;
    case RECORD_MARKS_ONLY:
    case RECORD_KIND_COUNT:
        break;
    }
    return true;
}

static bool decode_marks(struct decoding *decoding, struct wire_head head, struct outcome *outcome,
                         struct applied_step *applied)
{
    struct wire_reader *reader = decoding->reader;
    if (head.has_outcome) {
        struct sessions *sessions = &decoding->replay->shard->sessions;
        if (!(outcome->session = sessions_find(sessions, wire_get_number(reader))))
            return fail_diverged(decoding, "it lacks a client");
        WIRE_GET(reader, outcome->entry);
        outcome->unanswered_from = wire_get_number(reader);
        const char *refusal = wire_get_text(reader);
        outcome->refusal = refusal[0] ? refusal : NULL;
        outcome->open_step = take_optional(reader, sizeof *outcome->open_step);
        outcome->session->finished = outcome->entry.sequence;
        sessions_use(sessions, outcome->session); /* so that a successor forgets it last */
        sessions_stop_using(sessions, outcome->session);
        decoding->record.outcome = outcome;
    }
    if (head.has_applied) {
        if (!(applied->group = find_staged_group(decoding)))
            return fail_no_memory(decoding->error);
        applied->step = wire_get_number(reader);
        decoding->record.applied = applied;
    }
    return true;
}

/* With the locks of what others may be looking at. */
static void commit(struct shard *shard, const struct record *record)
{
    bool changes_catalog = record->kind == RECORD_CREATE || record->kind == RECORD_DROP ||
                           record->kind == RECORD_RENAME;
    if (changes_catalog)
        pthread_rwlock_wrlock(&shard->store.catalog_lock);
    if (record->kind == RECORD_HISTORY)
        pthread_mutex_lock(&shard->past.mutex);
    shard_commit(shard, record);
    if (record->kind == RECORD_HISTORY)
        pthread_mutex_unlock(&shard->past.mutex);
    if (changes_catalog)
        pthread_rwlock_unlock(&shard->store.catalog_lock);
}

static bool replay_record(struct decoding *decoding, struct wire_head head)
{
    struct record *record = &decoding->record;
    record->kind = head.kind == COPY_PARTIAL ? RECORD_CREATE
                   : head.kind == COPY_ROWS  ? RECORD_ROWS
                                             : (enum record_kind)head.kind;
    struct outcome outcome;
    struct applied_step applied;
    bool ok = decode_marks(decoding, head, &outcome, &applied) &&
              decode_change(decoding, head.kind) && check_read(decoding);
    if (ok)
        commit(decoding->replay->shard, record);
    if (ok && head.kind == COPY_ROWS && record->kind == RECORD_ROWS)
        record->rows->chunk->variable->present_rows += record->rows->chunk->count;
    if (record->kind == RECORD_CREATE && record->variable)
        variable_release(decoding->store, record->variable);
    record->outcome = NULL;
    record->applied = NULL;
    return ok;
}

static bool replay_map(struct decoding *decoding)
{
    const struct cluster_map *map = wire_take(decoding->reader, 1, sizeof *map);
    if (map)
        store_place(decoding->store, map, decoding->store->config.shard);
    return check_read(decoding);
}

static bool replay_rest(struct decoding *decoding)
{
    struct shard *shard = decoding->replay->shard;
    struct wire_rest rest;
    WIRE_GET(decoding->reader, rest);
    const uint64_t *drops = wire_take(decoding->reader, rest.drop_count, sizeof *drops);
    for (size_t i = 0; drops && i < rest.drop_count; i++)
        drops_add(&shard->drops, drops[i]);
    shard->store.last_serial = rest.last_serial;
    shard->changes = rest.changes;
    shard->store.jobs.restores = rest.restores;
    shard->store.jobs.forgotten = rest.forgotten;
    pthread_mutex_lock(&shard->past.mutex);
    shard->past.own_loss = rest.own_loss;
    pthread_mutex_unlock(&shard->past.mutex);
    return check_read(decoding);
}

static bool replay_copy_end(struct decoding *decoding)
{
    for (size_t i = 0; i < decoding->store->variable_count; i++)
        if (decoding->store->variables[i]->is_partial)
            return fail_diverged(decoding, "a variable was left out of the fill");
    return decoding->replay->is_filled = true;
}

static bool replay_next(struct decoding *decoding)
{
    struct replay *replay = decoding->replay;
    struct wire_head head;
    WIRE_GET(decoding->reader, head);
    if (head.kind >= WIRE_KIND_COUNT)
        return fail_diverged(decoding, "a record is of an unknown kind");
    replay->kinds_seen |= UINT64_C(1) << head.kind;
    switch (head.kind) {
    case COPY_MAP:
        return replay_map(decoding);
    case COPY_REST:
        return replay_rest(decoding);
    case COPY_VARIABLE_END:
        return replay_variable_end(decoding);
    case COPY_END:
        return replay_copy_end(decoding);
    case CHECK_ROWS:
        return replay_check_rows(decoding);
    case CHECK_VARIABLE:
        return replay_check_variable(decoding);
    case CHECK_END:
        replay->running.id = wire_get_number(decoding->reader);
        replay->finished = replay->running;
        replay->running = (struct comparison){0};
        return true;
    default:
        return replay_record(decoding, head);
    }
}

bool replay_entry(struct replay *replay, char *bytes, size_t size, struct error *error)
{
    struct store *store = &replay->shard->store;
    struct wire_reader reader = {bytes, size};
    bool ok = true;
    while (ok && reader.left) {
        struct device *device = store->config.device;
        struct decoding decoding = {replay, store, &reader, device->begin(device, error), error};
        ok = decoding.batch && replay_next(&decoding) && check_read(&decoding);
        if (decoding.batch)
            device->end(decoding.batch);
        arena_free(&decoding.arena);
    }
    return ok;
}

void replay_resume(struct replay *replay)
{
    struct store *store = &replay->shard->store;
    for (size_t i = 0; i < store->variable_count; i++)
        store->variables[i]->is_restoring = true;
    replay->is_filled = true;
}
