#include "tests/unit/checkpoint_churn.h"

#include <xxhash.h>

#include "server/shard/data.h"
#include "server/shard/removal.h"
#include "server/shard/variables.h"
#include "server/store/keyed/eviction.h"

enum { IDS = 96, WIDE = 2048 /* so that a table has many blocks */, MAX_OPTIONS = 4 };

static const struct spec {
    const char *name;
    enum dtype dtype;
    int64_t shape[2];
    enum layout layout;
    const char *rule;
    struct named_option options[MAX_OPTIONS];
} specs[CHURN_COUNT] = {
    {"table", DTYPE_F32, {IDS, 2}, LAYOUT_SPREAD, "rowwise_adagrad", {{"lr", 1}, {"average", 0.5}}},
    {"keyed", DTYPE_F32, {-1, 2}, LAYOUT_SPREAD, "adagrad", {{"lr", 1}}},
    {"signs", DTYPE_F16, {IDS, WIDE}, LAYOUT_SPREAD, "add_sign", {{"lr", 0.125}}},
    {"cache",
     DTYPE_F32,
     {-1, 8},
     LAYOUT_SPREAD,
     "power_sign",
     {{"admit_after", 2}, {"admit_keys", 4096}, {"idle_steps", 40}, {"idle_seconds", 60}}},
    {"dense", DTYPE_F32, {IDS, 2}, LAYOUT_WHOLE, "adam", {{"lr", 0.5}}},
};

static struct definition definitions[CHURN_COUNT];

static void create(enum churn_variable variable)
{
    const struct spec *spec = &specs[variable];
    struct create_request request = {
        .definition = {.dtype = spec->dtype, .init.value = 1.5, .layout = spec->layout}};
    struct definition *definition = &request.definition;
    size_t options = 0;
    while (options < MAX_OPTIONS && spec->options[options].name)
        options++;
    assert_done(definition_set_name(definition, spec->name, &rig.error) &&
                definition_set_shape(definition, spec->shape, 2, &rig.error) &&
                optimizer_init(&definition->optimizer, spec->rule, definition->keyed, spec->options,
                               options, &rig.error) &&
                definition_finish(definition, &rig.error));
    definitions[variable] = *definition;
    for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++)
        assert_done(shard_create(rig.shards[shard].state, &request, &(struct create_result){0},
                                 &rig.error));
    if (definition->keyed)
        churn_rows(CHURN_WRITE, variable, 0, IDS / 2, 2);
}

void churn_create(size_t count)
{
    for (size_t variable = 0; variable < count; variable++)
        create((enum churn_variable)variable);
}

void churn_create_again(enum churn_variable variable)
{
    for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++)
        assert_done(shard_drop(rig.shards[shard].state, &(struct origin){0}, specs[variable].name,
                               &rig.error));
    create(variable);
}

static void send_rows(struct shard *shard, enum churn_verb verb, enum churn_variable variable,
                      int64_t first, size_t count, float value)
{
    static bool (*const calls[])(struct shard *, struct data_request *, struct error *) = {
        shard_push, shard_pull, shard_write, shard_delete};
    const struct definition *definition = &definitions[variable];
    const struct store_config *config = &shard->store.config;
    if (!placement_has_shard(definition->placement, &config->map, config->shard))
        return;
    struct arena arena = {0};
    int64_t *ids = arena_array(&arena, count, sizeof *ids);
    size_t own = 0;
    for (int64_t id = first; id < first + (int64_t)count; id++)
        if (store_owns(&shard->store, definition->placement, (uint64_t)id))
            ids[own++] = id;
    size_t elements = verb == CHURN_PUSH || verb == CHURN_WRITE ? own * definition->width : 0;
    float *values = arena_array(&arena, elements, sizeof *values);
    for (size_t i = 0; i < elements; i++)
        values[i] = value;
    struct item item = {{definition->name, DTYPE_F32, .has_ids = true, .ids = ids, own}};
    struct data_request request = {.items = &item, 1, values, elements * sizeof *values, &arena};
    struct error error;
    if (!calls[verb](shard, &request, &error))
        ck_abort_msg("%s", error.message);
    free(request.output);
    arena_free(&arena);
}

void churn_rows(enum churn_verb verb, enum churn_variable variable, int64_t first, size_t count,
                float value)
{
    for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++)
        send_rows(rig.shards[shard].state, verb, variable, first, count, value);
}

void churn_a_little(uint64_t *seed)
{
    enum churn_variable variable = (enum churn_variable)(random_bits(seed) % CHURN_COUNT);
    enum churn_verb verb =
        (enum churn_verb)(random_bits(seed) % (CHURN_DELETE + definitions[variable].keyed));
    int64_t first = (int64_t)(random_bits(seed) % (IDS - 3));
    size_t count = 1 + random_bits(seed) % 3;
    churn_rows(verb, variable, first, count, (float)random_signed(seed));
}

static void set_beta(enum churn_variable variable, double beta)
{
    for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++)
        assert_done(shard_set(rig.shards[shard].state, &(struct origin){0}, specs[variable].name,
                              &(struct option_change){&(struct named_option){"beta", beta}, 1},
                              &(struct progress){0}, &rig.error));
}

void churn_anything(uint64_t *seed)
{
    enum churn_variable variable = (enum churn_variable)(random_bits(seed) % CHURN_COUNT);
    uint64_t choice = random_bits(seed) % 100;
    if (choice == 0)
        churn_create_again(variable);
    else if (choice == 1)
        set_beta(variable % 2 ? CHURN_CACHE : CHURN_SIGNS, 0.5 + random_signed(seed) / 4);
    else if (choice == 2)
        send_rows(rig.shards[0].state, CHURN_PUSH, variable, 0, 4, 1);
    else if (choice == 3)
        churn_rows(CHURN_PUSH, variable, 0, IDS, 1);
    else if (choice < 7)
        shard_sweep(rig.shards[random_bits(seed) % rig.layout.shard_count].state);
    else if (choice < 20)
        rig.seconds += 1 + random_signed(seed);
    else
        churn_a_little(seed);
}

static uint64_t digest_of_waiting(const struct admission *admission, uint64_t seed)
{
    uint64_t digest = 0;
    for (int64_t key = 0; key < IDS; key++) {
        unsigned pushes = admission_get(admission, key);
        digest += pushes ? XXH64(&key, sizeof key, seed + pushes) : 0;
    }
    return digest;
}

static uint64_t digest_of_rows(const struct store *store, struct variable *variable)
{
    const struct key_table *keys = variable->keyed ? &variable->keyed->table : NULL;
    uint64_t seed = variable->definition.fingerprint;
    uint64_t digest = keys ? digest_of_waiting(&variable->keyed->admission, seed) : 0;
    struct timestamp now = policy_now(store, variable).now;
    struct array_list list = variable_arrays(variable);
    for (uint64_t row = 0; row < (keys ? keys->end : variable->index.row_count); row++) {
        if (keys && !bit_at(keys->taken, row))
            continue;
        uint64_t name[] = {
            keys ? (uint64_t)keys->entries[row].key : row_index_id(&variable->index, row),
            keys ? timestamp_as_note(idle_for(key_note(keys, (uint32_t)row), now)) : 0};
        uint64_t hash = XXH64(name, sizeof name, seed);
        for (const struct array *array = list.arrays; array < list.arrays + list.count; array++)
            hash = XXH64((char *)*array->place + row * array->row_bytes, array->row_bytes, hash);
        digest += hash;
    }
    return digest;
}

/* A checkpoint has each variable's furthest step. */
uint64_t churn_digest(void)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < rig.shards[0].state->store.variable_count; i++) {
        struct progress furthest = rig.shards[0].state->store.variables[i]->progress;
        for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++) {
            const struct store *store = &rig.shards[shard].state->store;
            digest += digest_of_rows(store, store->variables[i]);
            progress_merge(&furthest, &store->variables[i]->progress);
        }
        digest += XXH64(furthest.optimizer.option, sizeof furthest.optimizer.option, furthest.step);
    }
    return digest;
}
