#include "server/replication/forwarding.h"

#include <string.h>

#include "common/container_of.h"
#include "server/replication/format.h"

/* One change, for one target. */
struct sieve {
    struct forwarder *forwarder;
    const struct variable *variable;
    const struct passage *passage;
    const struct flow_target *target;
    struct arena arena;
};

/* A fixed-size variable's rows that have not been copied yet will have the change when they are. */
static bool is_wanted(const struct sieve *sieve, uint64_t id)
{
    const struct passage *passage = sieve->passage;
    return placement_shard(sieve->variable->definition.placement, &sieve->target->moving, id) ==
               passage->peer &&
           (sieve->variable->keyed || id < passage->position);
}

static void send_record(struct sieve *sieve, const struct record *record)
{
    struct wire_writer writer =
        flow_writer(FLOW_CHANGE, sieve->passage->copy, sieve->variable->definition.name);
    encode_record(&writer, sieve->forwarder->shard, record, NULL);
    flow_queue_add(&sieve->forwarder->queue, sieve->passage->peer, &writer);
}

static size_t input_row_bytes(const struct pass *pass)
{
    return row_bytes(
        (struct row_format){variable_format(pass->variable).dtype, pass->update.width});
}

/* They keep the order of the request, on which a sum over them may depend. */
static bool sift_refs(struct sieve *sieve, const struct pass *from, struct pass *to)
{
    size_t bytes = input_row_bytes(from), count = 0;
    struct row_ref *refs = to->refs = arena_array(&sieve->arena, from->ref_count, sizeof *refs);
    if (!refs)
        return false;
    for (size_t i = 0; i < from->ref_count; i++)
        refs[from->refs[i].position] = from->refs[i];
    for (size_t i = 0; i < from->ref_count; i++)
        if (is_wanted(sieve, refs[i].id))
            refs[count++] = refs[i];
    char *input = arena_array(&sieve->arena, count, bytes);
    for (size_t i = 0; input && i < count; i++) {
        memcpy(input + i * bytes, (const char *)from->update.input + refs[i].position * bytes,
               bytes);
        refs[i].position = i;
    }
    to->ref_count = count;
    return (to->update.input = input);
}

static uint64_t id_in_run(const struct pass *pass, uint64_t position)
{
    return row_index_id(&pass->variable->index, pass_span(pass, position, 1).first);
}

/* The target counts its ordinals among the rows that it is getting. */
static bool sift_run(struct sieve *sieve, const struct pass *from, struct pass *to)
{
    const struct passage *passage = sieve->passage;
    uint64_t begin = from->run_count ? id_in_run(from, 0) : 0;
    uint64_t end = from->run_count ? id_in_run(from, from->run_count - 1) + 1 : 0;
    end = end < passage->position ? end : passage->position;
    to->run_first = row_index_ordinal(&passage->leaving, begin);
    to->run_count = end > begin ? row_index_ordinal(&passage->leaving, end) - to->run_first : 0;
    if (from->refs || !to->run_count)
        return true;
    size_t bytes = input_row_bytes(from);
    char *input = arena_array(&sieve->arena, to->run_count, bytes);
    struct run_cursor ids = {sieve->variable->definition.placement, &sieve->target->moving,
                             passage->peer, begin, end};
    to->update.input = input;
    for (uint64_t count; input && (count = run_cursor_next(&ids, UINT64_MAX));) {
        uint64_t at = row_index_ordinal(&sieve->variable->index, ids.row - count) - from->run_first;
        input = mempcpy(input, (const char *)from->update.input + at * bytes, count * bytes);
    }
    return input;
}

static bool forward_update(struct sieve *sieve, const void *change)
{
    const struct update *given = change;
    struct update update = *given;
    struct pass *pass = &update.pass;
    if ((pass->refs && !sift_refs(sieve, &given->pass, pass)) ||
        (pass->has_run && !sift_run(sieve, &given->pass, pass)))
        return false;
    if (sieve->variable->keyed) /* it is applied to the target's own, whose counts must not move */
        update.step = update.draw = 0;
    if (pass->has_run ? pass->run_count : pass->ref_count)
        send_record(sieve, &(struct record){RECORD_UPDATES,
                                            .updates = &(struct update_set){NULL, &update, 1}});
    return true;
}

static uint32_t *sift_rows(struct sieve *sieve, const uint32_t *rows, size_t *count)
{
    const struct key_table *table = &sieve->variable->keyed->table;
    uint32_t *kept = arena_array(&sieve->arena, *count, sizeof *kept);
    size_t all = *count;
    *count = 0;
    for (size_t i = 0; kept && i < all; i++)
        if (rows[i] != NO_ROW && is_wanted(sieve, (uint64_t)table->entries[rows[i]].key))
            kept[(*count)++] = rows[i];
    return kept;
}

static bool forward_keys(struct sieve *sieve, const void *change)
{
    const struct key_change *given = change;
    struct key_change keys = *given;
    struct key_admission *admissions =
        arena_array(&sieve->arena, given->admission_count, sizeof *admissions);
    if (!(keys.removed = sift_rows(sieve, given->removed, &keys.removed_count)) ||
        !(keys.used = sift_rows(sieve, given->used, &keys.used_count)) ||
        !(keys.admissions = admissions))
        return false;
    keys.admission_count = 0;
    for (size_t i = 0; i < given->admission_count; i++)
        if (is_wanted(sieve, (uint64_t)given->admissions[i].key))
            admissions[keys.admission_count++] = given->admissions[i];
    keys.now += (uint64_t)sieve->target->ticks_ahead << 32;
    if (keys.removed_count || keys.used_count || keys.admission_count)
        send_record(sieve, &(struct record){RECORD_KEYS, .keys = &keys});
    return true;
}

static void forward(struct forwarder *forwarder, const struct variable *variable,
                    bool (*sift_and_send)(struct sieve *, const void *), const void *change)
{
    for (const struct passage *passage = variable->passages; passage; passage = passage->next) {
        struct sieve sieve = {forwarder, variable, passage, forwarder->targets[passage->peer]};
        if (!sift_and_send(&sieve, change))
            forwarder->queue.has_gap = true;
        arena_free(&sieve.arena);
    }
}

void forward_record(struct record_tap *tap, const struct record *record)
{
    struct forwarder *forwarder = CONTAINER_OF(tap, struct forwarder, tap);
    if (record->kind != RECORD_UPDATES) {
        forward(forwarder, record->keys->variable, forward_keys, record->keys);
        return;
    }
    for (size_t i = 0; i < record->updates->count; i++) {
        const struct update *update = &record->updates->updates[i];
        forward(forwarder, update->pass.variable, forward_update, update);
    }
}
