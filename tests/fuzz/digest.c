#include "tests/fuzz/digest.h"

#include <xxhash.h>

#include "server/store/keyed/keyed.h"
#include "server/store/parts.h"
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
                                        : mix_rows(0, &list, 0, variable->local_rows);
        digest = MIX(digest, variable->definition.fingerprint, variable->hold.state, progress->step,
                     progress->revision, progress->draws, rows);
    }
    return digest;
}

static void mix_staged(void *context, uint64_t instance, uint64_t applied, const struct part *parts)
{
    uint64_t *sum = context;
    if (applied)
        *sum += MIX(instance, applied);
    for (; parts; parts = parts->next)
        *sum += MIX(instance, parts->tag.step, parts->tag.gradient, parts->bytes);
}

uint64_t digest_of_groups(struct shard_state *state)
{
    uint64_t digest = 0;
    staging_visit(&state->store->staging, mix_staged, &digest);
    struct arena arena = {0};
    for (struct group_view view = {.name = ""}; view.name;) {
        require(coordinator_next(state->coordinator, view.name, &arena, &view, &(struct error){0}));
        digest = MIX(digest, view.decision.step, view.decision.count);
        for (uint32_t rank = 0; rank < view.settings.size; rank++) {
            const struct member *member = &view.members[rank];
            digest = MIX(digest, member->state, member->id, member->step, member->token);
        }
    }
    arena_free(&arena);
    return digest;
}
