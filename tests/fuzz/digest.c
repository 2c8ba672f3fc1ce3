#include "tests/fuzz/digest.h"

#include <xxhash.h>

#include "server/store/keyed/keyed.h"
#include "tests/fuzz/require.h"

#define MIX(digest, ...) \
    XXH3_64bits_withSeed((uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}), digest)

static uint64_t mix_rows(uint64_t digest, const struct array_list *list, uint64_t first,
                         uint64_t count)
{
    for (const struct array *array = list->arrays; count && array < list->arrays + list->count;
         array++)
        digest = XXH3_64bits_withSeed((char *)*array->place + first * array->row_bytes,
                                      count * array->row_bytes, digest);
    return digest;
}

/* Sums, since it makes no difference which row or bucket a key has. */
static uint64_t digest_of_keys(const struct keyed *keyed, const struct array_list *list)
{
    const struct key_table *table = &keyed->table;
    uint64_t sum = 0;
    for (uint32_t row = key_table_next(table, 0); row < table->end;
         row = key_table_next(table, row + 1))
        sum += mix_rows((uint64_t)table->entries[row].key, list, row, 1);
    for (size_t i = 0; i < keyed->admission.bucket_count; i++) {
        const struct admission_bucket *bucket = &keyed->admission.buckets[i];
        for (size_t at = 0; at < BUCKET_KEYS; at++)
            if (bucket->pushes[at])
                sum += MIX(0, (uint64_t)bucket->keys[at], bucket->pushes[at]);
    }
    return sum;
}

/* A block at a time and by id, since it makes no difference where a block is stored. */
static uint64_t digest_of_blocks(const struct row_index *index, const struct array_list *list)
{
    uint64_t digest = 0;
    for (uint64_t ordinal = 0; ordinal < index->row_count;) {
        uint64_t left = index->row_count - ordinal, block_rows = UINT64_C(1) << index->block_shift;
        struct row_span span =
            row_index_span(index, ordinal, left < block_rows ? left : block_rows);
        digest = mix_rows(digest, list, span.first, span.count);
        ordinal += span.count;
    }
    return digest;
}

uint64_t digest_of_variables(struct store *store)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < store->variable_count; i++) {
        struct variable *variable = store->variables[i];
        const struct progress *progress = &variable->progress;
        struct array_list list = variable_arrays(variable);
        digest = XXH3_64bits_withSeed(progress->optimizer.option, sizeof progress->optimizer.option,
                                      digest);
        uint64_t rows = variable->keyed ? digest_of_keys(variable->keyed, &list)
                                        : digest_of_blocks(&variable->index, &list);
        digest = MIX(digest, variable->definition.fingerprint, variable->hold.state, progress->step,
                     progress->revision, progress->draws, rows);
    }
    return digest;
}

uint64_t digest_of_groups(struct shard *shard)
{
    uint64_t digest = 0;
    const struct staged_group *group;
    TAILQ_FOREACH(group, &shard->staging.groups, by_use) {
        if (group->applied)
            digest += MIX(group->instance, group->applied);
        for (const struct staged_item *staged = group->items; staged; staged = staged->next)
            digest += MIX(group->instance, staged->tag.step, staged->tag.gradient, staged->bytes);
    }
    struct arena arena = {0};
    for (struct group_view view = {.name = ""}; view.name;) {
        require(
            coordinator_next(&shard->coordinator, view.name, &arena, &view, &(struct error){0}));
        digest = MIX(digest, view.decision.step, view.decision.count);
        for (uint32_t rank = 0; rank < view.settings.size; rank++) {
            const struct member *member = &view.members[rank];
            digest = MIX(digest, member->state, member->id, member->step, member->token);
        }
    }
    arena_free(&arena);
    return digest;
}

static uint64_t bits_of(double number)
{
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

static uint64_t digest_of_bookkeeping(const struct variable *variable)
{
    const struct hold *hold = &variable->hold;
    uint64_t digest =
        MIX(variable->serial, hold->creator, hold->sequence, hold->creation, hold->attempt,
            bits_of(hold->expires), bits_of(variable->progress.carried), variable->step_goes_on,
            variable->progress.altered_at, variable->progress.pending.alteration,
            variable->progress.pending.is_applied, variable->progress.former_fingerprints[0],
            variable->progress.pending.edit.id, variable->progress.last_edit,
            XXH3_64bits(variable->definition.name, strlen(variable->definition.name)),
            variable->alterer.token);
    const struct key_table *table = variable->keyed ? &variable->keyed->table : NULL;
    for (uint32_t row = 0; table && row < table->end; row++)
        if (bit_at(table->taken, row))
            digest += MIX(0, (uint64_t)table->entries[row].key, key_note(table, row));
    return digest;
}

static uint64_t digest_of_session(const struct session_state *state)
{
    const struct open_step *open = &state->open_step;
    return XXH3_64bits_withSeed(state->window, sizeof state->window,
                                MIX(state->client, state->known_from, open->sequence,
                                    open->variable_serial, open->step.number));
}

static uint64_t digest_of_leases(const struct group *group)
{
    uint64_t digest = group->decision.instance;
    for (const struct member *member = group->members;
         member < group->members + group->settings.size; member++)
        digest = MIX(digest, bits_of(member->lease_ends), bits_of(member->blocking_since),
                     member->counted, member->met);
    return digest;
}

uint64_t digest_of_shard(struct shard *shard)
{
    struct store *store = &shard->store;
    uint64_t digest = MIX(digest_of_variables(store), digest_of_groups(shard), store->last_serial,
                          shard->gate.state, shard->gate.incarnation);
    for (size_t i = 0; i < store->variable_count; i++)
        digest = MIX(digest, digest_of_bookkeeping(store->variables[i]));
    for (size_t i = 0; i < shard->sessions.count; i++)
        digest = MIX(digest, digest_of_session(&shard->sessions.all[i]->state));
    for (size_t i = 0; i < shard->coordinator.group_count; i++)
        digest = MIX(digest, digest_of_leases(shard->coordinator.groups[i]));
    return digest;
}
