#include "tests/unit/checkpoint_model.h"

#include <xxhash.h>

#include "server/shard/data.h"
#include "server/shard/variables.h"
#include "server/store/variable.h"

enum { MAX_ELEMENTS = 16, MAX_OPTIONS = 2 };

static const struct spec {
    const char *name;
    enum dtype dtype;
    size_t rank;
    int64_t shape[2];
    enum layout layout;
    const char *rule;
    struct named_option options[MAX_OPTIONS];
} specs[MODEL_FULL] = {
    {"table", DTYPE_F32, 2, {5, 2}, LAYOUT_SPREAD, "rowwise_adagrad", {{"lr", 1}, {"average", 1}}},
    {"layer/w", DTYPE_F64, 2, {2, 2}, LAYOUT_WHOLE, "momentum", {{"lr", 0.1}, {"momentum", 0.5}}},
    {"frozen", DTYPE_BF16, 1, {3}, LAYOUT_SPREAD, ""},
    {"scale", DTYPE_F16, 0, {0}, LAYOUT_AUTO, "sgd", {{"lr", 0.25}}},
};

static struct store *store_of(uint32_t shard)
{
    return &rig.shards[shard].state->store;
}

static struct variable *acquire(uint32_t shard, const char *name)
{
    struct variable *variable = catalog_acquire(store_of(shard), name, &rig.error);
    assert_done(variable);
    return variable;
}

static struct shard_range owners_of(const struct definition *definition)
{
    return placement_shards(definition->placement, &store_of(0)->config.map);
}

void model_create(enum model_size size)
{
    for (const struct spec *spec = specs; spec < specs + size; spec++) {
        struct create_request request = {
            .definition = {.dtype = spec->dtype, .init.value = 1.5, .layout = spec->layout}};
        struct definition *definition = &request.definition;
        size_t options = 0;
        while (options < MAX_OPTIONS && spec->options[options].name)
            options++;
        assert_done(definition_set_name(definition, spec->name, &rig.error) &&
                    definition_set_shape(definition, spec->shape, spec->rank, &rig.error) &&
                    optimizer_init(&definition->optimizer, spec->rule, false, spec->options,
                                   options, &rig.error) &&
                    definition_finish(definition, &rig.error));
        for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++)
            assert_done(shard_create(rig.shards[shard].state, &request, &(struct create_result){0},
                                     &rig.error));
    }
}

static void train(struct shard *shard, const struct variable *variable)
{
    const char *name = variable->definition.name;
    struct row_format format = variable_format(variable);
    size_t count = variable->index.row_count * format.width;
    double gradient[MAX_ELEMENTS] = {0}, typed[MAX_ELEMENTS];
    for (size_t i = 0; i < count; i++) {
        uint64_t row = row_index_id(&variable->index, i / format.width);
        gradient[i] = (double)(row * format.width + i % format.width + 1);
    }
    values_convert(gradient, DTYPE_F64, typed, format.dtype, count);
    struct arena arena = {0};
    struct data_request request = {.items = &(struct item){{name, format.dtype}},
                                   1,
                                   typed,
                                   count * dtype_size(format.dtype),
                                   &arena};
    struct named_option lr = {"lr", variable->progress.optimizer.option[OPTION_LR] / 2};
    assert_done(shard_push(shard, &request, &rig.error) &&
                shard_set(shard, &(struct origin){0}, name, &(struct option_change){&lr, 1},
                          &(struct progress){0}, &rig.error));
    arena_free(&arena);
}

void model_train(void)
{
    for (const struct spec *spec = specs; spec < specs + store_of(0)->variable_count; spec++) {
        for (uint32_t shard = 0; spec->rule[0] && shard < rig.layout.shard_count; shard++) {
            struct variable *variable = acquire(shard, spec->name);
            struct shard_range owners = owners_of(&variable->definition);
            if (shard >= owners.first && shard < owners.end)
                train(rig.shards[shard].state, variable);
            variable_release(store_of(shard), variable);
        }
    }
}

static const char *row_of(const struct array *array, uint64_t local_row)
{
    return (const char *)*array->place + local_row * array->row_bytes;
}

static uint64_t digest_of(struct variable *variable)
{
    const struct progress *progress = &variable->progress;
    uint64_t seed = XXH64(progress->optimizer.option, sizeof progress->optimizer.option,
                          variable->definition.fingerprint + progress->step);
    struct array_list list = variable_arrays(variable);
    uint64_t digest = 0;
    for (uint64_t local = 0; local < variable->index.row_count; local++) {
        uint64_t hash = seed + row_index_id(&variable->index, local);
        for (const struct array *array = list.arrays; array < list.arrays + list.count; array++)
            hash = XXH64(row_of(array, local), array->row_bytes, hash);
        digest += hash;
    }
    return digest;
}

uint64_t model_shard_digest(uint32_t shard)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < store_of(shard)->variable_count; i++)
        digest += digest_of(store_of(shard)->variables[i]);
    return digest;
}

uint64_t model_digest(void)
{
    uint64_t digest = 0;
    for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++)
        digest += model_shard_digest(shard);
    return digest;
}

static size_t read_array(const struct variable *variable, const struct array *array, double *values,
                         size_t room)
{
    size_t width = array->one_a_row ? 1 : variable->definition.width;
    ck_assert_uint_le(variable->definition.rows * width, room);
    for (uint64_t local = 0; local < variable->index.row_count; local++) {
        double *to = values + row_index_id(&variable->index, local) * width;
        if (array->integers)
            *to = (double)*(const uint64_t *)row_of(array, local);
        else
            values_convert(row_of(array, local), array->dtype, to, DTYPE_F64, width);
    }
    return variable->index.row_count * width;
}

size_t model_read(const char *name, const char *array_name, double *values, size_t room)
{
    size_t count = 0;
    for (uint32_t shard = 0; shard < rig.layout.shard_count; shard++) {
        struct variable *variable = acquire(shard, name);
        struct array_list list = variable_arrays(variable);
        for (const struct array *array = list.arrays; array < list.arrays + list.count; array++)
            if (strcmp(array->name, array_name) == 0)
                count += read_array(variable, array, values, room);
        variable_release(store_of(shard), variable);
    }
    return count;
}

struct variable_view model_view(const char *name)
{
    struct variable_view view;
    assert_done(
        catalog_describe(store_of(0), name, &view, &rig.error) &&
        catalog_describe(store_of(owners_of(&view.definition).first), name, &view, &rig.error));
    return view;
}
