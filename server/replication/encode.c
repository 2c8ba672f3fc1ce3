/* The writing half of format.h. It reads what the record's locks guard, and takes no other. */
#include "server/replication/format.h"

#include <string.h>

void encode_head(struct wire_writer *writer, unsigned kind)
{
    WIRE_PUT(writer, (struct wire_head){kind});
}

void encode_name(struct wire_writer *writer, const struct variable *variable)
{
    wire_put_number(writer, variable->serial);
    wire_put_text(writer, variable->definition.name);
    wire_put_number(writer, variable->guest_from);
}

/* Or that there is none. */
static void put_optional(struct wire_writer *writer, const void *object, size_t size)
{
    wire_put_number(writer, object != NULL);
    if (object)
        wire_put(writer, object, size);
}

void encode_variable(struct wire_writer *writer, const struct variable *variable)
{
    WIRE_PUT(writer, variable->definition);
    WIRE_PUT(writer, variable->hold);
    WIRE_PUT(writer, variable->progress);
    WIRE_PUT(writer, variable->alterer);
    wire_put_number(writer, variable->serial);
    wire_put_number(writer, variable->step_goes_on);
    wire_put_number(writer, variable->key_seed);
    wire_put_number(writer, variable->scan_tag);
}

void encode_runs(struct wire_writer *writer, const struct row_chunk *chunk)
{
    wire_put_number(writer, chunk->count);
    wire_put_number(writer, chunk->run_count);
    wire_put(writer, chunk->runs, chunk->run_count * sizeof *chunk->runs);
}

/* With space for all the columns, so that no earlier one is moved as the writer grows. */
static void begin_rows(struct wire_writer *writer, const struct row_chunk *chunk, uint64_t now)
{
    encode_name(writer, chunk->variable);
    wire_put_number(writer, chunk->set);
    wire_put_number(writer, now);
    wire_put_number(writer, chunk->variable->keyed ? chunk->variable->keyed->table.capacity : 0);
    encode_runs(writer, chunk);
    wire_put_number(writer, chunk->list.count);
    size_t size_and_padding = 2 * sizeof(uint64_t);
    wire_expect(writer,
                chunk->count * chunk->list.row_bytes + chunk->list.count * size_and_padding);
}

static char *reserve_column(struct wire_writer *writer, const struct row_chunk *chunk, size_t i)
{
    wire_put_number(writer, chunk->list.columns[i].row_bytes);
    return wire_reserve(writer, chunk->count * chunk->list.columns[i].row_bytes);
}

void encode_rows(struct wire_writer *writer, const struct row_chunk *chunk, uint64_t now)
{
    begin_rows(writer, chunk, now);
    for (size_t i = 0; i < chunk->list.count; i++) {
        char *space = reserve_column(writer, chunk, i);
        if (space && chunk->count)
            memcpy(space, chunk->columns[i], chunk->count * chunk->list.columns[i].row_bytes);
    }
}

bool encode_unread_rows(struct wire_writer *writer, struct row_chunk *chunk, uint64_t now)
{
    begin_rows(writer, chunk, now);
    for (size_t i = 0; i < chunk->list.count; i++)
        chunk->columns[i] = reserve_column(writer, chunk, i);
    return !writer->has_failed;
}

static void put_keys_of(struct wire_writer *writer, const struct key_table *table,
                        const uint32_t *rows, size_t count)
{
    size_t present = 0;
    for (size_t i = 0; i < count; i++)
        present += rows[i] != NO_ROW;
    wire_put_number(writer, present);
    int64_t *keys = wire_reserve(writer, present * sizeof *keys);
    for (size_t i = 0; keys && i < count; i++)
        if (rows[i] != NO_ROW)
            *keys++ = table->entries[rows[i]].key;
}

static void put_key_change(struct wire_writer *writer, const struct key_change *change)
{
    const struct key_table *table = &change->variable->keyed->table;
    encode_name(writer, change->variable);
    put_keys_of(writer, table, change->removed, change->removed_count);
    put_keys_of(writer, table, change->used, change->used_count);
    wire_put_number(writer, table->capacity);
    wire_put_number(writer, change->now);
    wire_put_number(writer, change->admission_count);
    wire_put(writer, change->admissions, change->admission_count * sizeof *change->admissions);
}

static void put_update(struct wire_writer *writer, const struct update *update, struct loan *loan)
{
    const struct pass *pass = &update->pass;
    struct row_format format = {variable_format(pass->variable).dtype, pass->update.width};
    struct wire_update numbers = {pass->coefficients,
                                  pass->update.stages,
                                  update->simplex,
                                  update->step,
                                  update->draw,
                                  pass->run_first,
                                  pass->run_count,
                                  pass->ref_count,
                                  (pass->refs ? pass->ref_count : pass->run_count) *
                                      row_bytes(format),
                                  pass->kernel,
                                  pass->has_run,
                                  pass->refs != NULL,
                                  update->settles,
                                  update->continues,
                                  update->goes_on};
    encode_name(writer, pass->variable);
    wire_put_text(writer, update->slot);
    WIRE_PUT(writer, numbers);
    uint64_t *ids = wire_reserve(writer, pass->ref_count * sizeof *ids);
    for (size_t i = 0; ids && pass->refs && i < pass->ref_count; i++)
        ids[pass->refs[i].position] = pass->refs[i].id;
    wire_refer(writer, pass->update.input, numbers.input_bytes, loan);
}

void encode_staged_items(struct wire_writer *writer, const struct staged_item *items)
{
    for (const struct staged_item *item = items; item; item = item->next) {
        wire_put_number(writer, item->bytes);
        wire_put(writer, item, item->bytes);
    }
    wire_put_number(writer, 0);
}

static void put_staged(struct wire_writer *writer, const struct record *record)
{
    wire_put_number(writer, record->staged.group->instance);
    wire_put_number(writer, record->staged.scope);
    WIRE_PUT(writer, record->staged.tag);
    encode_staged_items(writer, record->staged.items);
}

static void put_group(struct wire_writer *writer, struct group_change change, double now)
{
    const struct group *group = change.draft;
    wire_put_number(writer, change.place);
    WIRE_PUT(writer, now);
    WIRE_PUT(writer, *group);
    wire_put(writer, group->members, group->settings.size * sizeof *group->members);
    wire_put(writer, group->decision.gradients, group->decision.count * sizeof(uint64_t));
}

static void put_client(struct wire_writer *writer, const struct record *record)
{
    const struct session *session = record->client.session, *forgotten = record->client.forgotten;
    WIRE_PUT(writer, session->state);
    wire_put_number(writer, forgotten ? forgotten->state.client : 0);
    wire_put_number(writer, session->spread_push);
    wire_put_number(writer, session->refused_sequence);
    wire_put_text(writer, session->refusal);
}

static void put_change(struct wire_writer *writer, struct shard *shard, const struct record *record,
                       struct loan *loan)
{
    switch (record->kind) {
    case RECORD_CLIENT:
        put_client(writer, record);
        break;
    case RECORD_CREATE:
        encode_variable(writer, record->variable);
        break;
    case RECORD_HOLD:
        encode_name(writer, record->hold.variable);
        WIRE_PUT(writer, record->hold.hold);
        wire_put_number(writer, record->hold.serial);
        put_optional(writer, record->hold.progress, sizeof(struct progress));
        break;
    case RECORD_DROP:
        encode_name(writer, record->variable);
        wire_put_number(writer, drops_have(&shard->drops, record->variable->definition.name));
        break;
    case RECORD_OPTIONS:
        encode_name(writer, record->options.variable);
        WIRE_PUT(writer, *record->options.optimizer);
        wire_put_number(writer, record->options.revision);
        break;
    case RECORD_FREEZE:
        encode_name(writer, record->freeze.variable);
        WIRE_PUT(writer, record->freeze.pending);
        WIRE_PUT(writer, record->freeze.alterer);
        break;
    case RECORD_ALTER:
        encode_name(writer, record->alteration->variable);
        put_optional(writer, record->alteration->definition, sizeof(struct definition));
        put_optional(writer, record->alteration->progress, sizeof(struct progress));
        wire_put_number(writer, record->alteration->keeps_slots);
        break;
    case RECORD_GROW:
    case RECORD_RENAME:
        encode_name(writer, record->variable);
        break;
    case RECORD_KEYS:
    case RECORD_DELETE:
        put_key_change(writer, record->keys);
        break;
    case RECORD_UPDATES:
        wire_put_number(writer, record->updates->count);
        wire_put_number(writer, record->updates->together != NULL);
        for (size_t i = 0; i < record->updates->count; i++)
            put_update(writer, &record->updates->updates[i], loan);
        break;
    case RECORD_STAGE:
    case RECORD_UNSTAGE:
    case RECORD_FORGET_STAGED:
        put_staged(writer, record);
        break;
    case RECORD_GROUP:
        put_group(writer, record->group, shard->coordinator.now);
        break;
    case RECORD_JOB:
        wire_put_number(writer, record->job.place);
        WIRE_PUT(writer, *record->job.entry);
        break;
    case RECORD_HISTORY:
        WIRE_PUT(writer, *record->history.known);
        put_optional(writer, record->history.runs, sizeof(struct runs));
        break;
    case RECORD_GATE:
        wire_put_number(writer, record->gate.state);
        wire_put_number(writer, record->gate.incarnation);
        wire_put_text(writer, record->gate.history);
        break;
    case RECORD_RELOAD:
        encode_name(writer, record->reload.variable);
        put_optional(writer, record->reload.progress, sizeof(struct progress));
        break;
    case RECORD_ROWS:
        encode_rows(writer, record->rows->chunk, record->rows->now);
        break;
    case RECORD_SERIALS:
        wire_put_number(writer, record->serials.last);
        wire_put(writer, record->serials.serials, shard->store.variable_count * sizeof(int64_t));
        break;
    case RECORD_MOVE:
        WIRE_PUT(writer, *record->move);
        break;
    case RECORD_GUEST:
        encode_name(writer, record->guest.host);
        wire_put_number(writer, record->guest.source);
        break;
    case RECORD_MOVE_END:
        wire_put_number(writer, record->switches);
        break;
    case RECORD_MARKS_ONLY:
    case RECORD_KIND_COUNT:
        break;
    }
}

void encode_record(struct wire_writer *writer, struct shard *shard, const struct record *record,
                   struct loan *loan)
{
    const struct outcome *outcome = record->outcome;
    struct wire_head head = {record->kind, outcome != NULL, record->applied != NULL};
    WIRE_PUT(writer, head);
    if (outcome) {
        wire_put_number(writer, outcome->session->state.client);
        WIRE_PUT(writer, outcome->entry);
        wire_put_number(writer, outcome->unanswered_from);
        wire_put_text(writer, outcome->refusal);
        put_optional(writer, outcome->open_step, sizeof *outcome->open_step);
    }
    if (record->applied) {
        wire_put_number(writer, record->applied->group->instance);
        wire_put_number(writer, record->applied->step);
    }
    put_change(writer, shard, record, loan);
}
