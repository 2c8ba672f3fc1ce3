/*
 * A shard gains and loses partitions between pushes, beside one that has every row and never
 * changes. It is built twice: for the CPU, and with ON_STANDIN for the CUDA device.
 */
#include <stdlib.h>

#include "common/clock.h"
#include "server/shard/data.h"
#include "server/shard/restore.h"
#include "server/shard/variables.h"
#include "server/store/follow.h"
#include "server/store/lifecycle.h"
#include "server/store/moving.h"
#include "server/store/packing.h"
#include "tests/support/suite.h"

/* Blocks of 4 rows, of which the last is short. */
enum { ROWS = 1203, WIDTH = 3, ROUNDS = 12 };

static const struct spec {
    const char *rule;
    enum dtype dtype;
    struct named_option options[2];
} specs[] = {
    {"adam", DTYPE_F32, {{"lr", 0.1}, {"noise", 0.01}}}, /* every row steps, with random numbers */
    {"lazy_adam", DTYPE_BF16, {{"lr", 0.1}, {"average", 0.9}}},
    {"add_sign", DTYPE_F32, {{"lr", 0.1}, {"beta", 0.8}}},
};

static struct device *device;
static struct shard *whole, *moving;
static struct variable *moving_x;
static struct arena arena;
static struct error error;
static uint64_t seed = 1;

#define assert_done(call) ck_assert_msg(call, "%s: %s", #call, error.message)

#ifdef ON_STANDIN
static void on_fault(const char *message)
{
    ck_abort_msg("%s", message);
}
#define open_device() cuda_device_open(0, 1, on_fault, &error)
#else
#define open_device() cpu_device_open(instruction_set_best(), 2, &error)
#endif

static struct shard *open_shard(uint32_t shard_count, const struct spec *spec, int64_t rows,
                                int64_t width)
{
    struct store_config config = {.device = device, 1 << 30, clock_now};
    cluster_map_init(&config.map, shard_count);
    struct shard *shard = shard_new(&config, 1);
    struct create_request request = {.definition = {.dtype = spec->dtype,
                                                    .init = {INIT_NORMAL, .stddev = 1},
                                                    .layout = LAYOUT_SPREAD}};
    struct definition *definition = &request.definition;
    assert_done(definition_set_name(definition, "x", &error) &&
                definition_set_shape(definition, (int64_t[]){rows, width}, 2, &error) &&
                optimizer_init(&definition->optimizer, spec->rule, false, spec->options,
                               COUNT(spec->options), &error) &&
                definition_finish(definition, &error) &&
                shard_create(shard, &request, &(struct create_result){0}, &error));
    return shard;
}

static bool owns(const struct shard *shard, int64_t id)
{
    return store_owns(&shard->store, moving_x->definition.placement, (uint64_t)id);
}

typedef float table[ROWS][WIDTH];
typedef bool operation_fn(struct shard *, struct data_request *, struct error *);

/* On the shard's own rows from `begin` to `end`: all as a range, or every `stride`th by its id. */
static void run(operation_fn *operation, struct shard *shard, struct item item, int64_t begin,
                int64_t end, int64_t stride, table values)
{
    static int64_t ids[ROWS];
    static table input;
    size_t count = 0;
    for (int64_t id = begin; id < end; id += stride ? stride : 1) {
        if (owns(shard, id)) {
            memcpy(input[count], values[id], sizeof *input);
            ids[count++] = id;
        }
    }
    item.rows = stride ? (struct selection){"x", .has_ids = true, .ids = ids, count}
                       : (struct selection){"x", .has_range = true, (uint64_t)begin, (uint64_t)end};
    bool pulls = operation == shard_pull;
    struct data_request request = {{0}, &item, 1, input, pulls ? 0 : count * sizeof *input, &arena};
    assert_done(operation(shard, &request, &error));
    for (size_t i = 0; pulls && i < count; i++)
        memcpy(values[ids[i]], (char *)request.output + i * sizeof *input, sizeof *input);
    free(request.output);
}

/* The rows that the moving shard owns, and that are `known`, read as the other's do. */
static void assert_same(const char *slot, const bool *known)
{
    static table expected, found;
    run(shard_pull, whole, (struct item){.slot = slot}, 0, ROWS, 0, expected);
    for (int64_t stride = 0; stride < 2; stride++) {
        memset(found, 0, sizeof found);
        run(shard_pull, moving, (struct item){.slot = slot}, 0, ROWS, stride, found);
        for (int64_t id = 0; id < ROWS; id++)
            if (owns(moving, id) && (!known || known[id]) &&
                memcmp(found[id], expected[id], sizeof *found) != 0)
                ck_abort_msg("row %d of '%s' differs", (int)id, slot);
    }
}

static void train(void)
{
    static table values;
    for (int kind = 0; kind < 4; kind++) {
        for (size_t i = 0; i < ROWS * WIDTH; i++)
            values[i / WIDTH][i % WIDTH] = (float)random_signed(&seed);
        int64_t begin = (int64_t)(random_bits(&seed) % 300),
                end = ROWS - (int64_t)(random_bits(&seed) % 2);
        operation_fn *operation = kind < 2 ? shard_push : shard_write;
        struct item item = {.kind = WRITE_ADD};
        run(operation, whole, item, begin, end, kind % 2 * 7, values);
        run(operation, moving, item, begin, end, kind % 2 * 7, values);
    }
}

/* Gives how many rows went. */
static uint64_t copy_rows(struct shard *from, struct shard *to)
{
    struct variable *source = catalog_acquire(&from->store, "x", &error);
    struct variable *target = catalog_acquire(&to->store, "x", &error);
    struct row_export export;
    struct row_chunk chunk;
    ck_assert(rows_export_begin(&export, &from->store, source, &arena) &&
              row_chunk_init(&chunk, source, ROWS_FULL, 101, &arena));
    uint64_t count = 0;
    do {
        assert_done(rows_export(&export, &chunk, &error));
        struct row_chunk arrived = chunk;
        arrived.variable = target;
        assert_done(!chunk.count || restore_import(to, &arrived, &error));
        count += chunk.count;
    } while (chunk.count);
    rows_export_end(&export);
    variable_release(&from->store, source);
    variable_release(&to->store, target);
    return count;
}

static void switch_to(const struct cluster_map *map)
{
    store_begin_move(&moving->store, map);
    assert_done(variable_plan_next(&moving->store, moving_x, &error));
    store_end_move(&moving->store, true);
}

/* From about a tenth of the partitions to all, so that the arrays have to grow as well. */
static void move_partitions(int round)
{
    static uint64_t stored[ROWS];
    static bool kept[ROWS];
    for (int64_t id = 0; id < ROWS; id++)
        stored[id] =
            (kept[id] = owns(moving, id)) ? row_index_stored(&moving_x->index, (uint64_t)id) : 0;
    struct cluster_map next = moving->store.config.map, *map = &next;
    uint64_t tenths = 1 + random_bits(&seed) % 9;
    map->shard_count = round == ROUNDS / 2 ? 1 : 2;
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++)
        map->owners[partition] = map->shard_count > 1 && random_bits(&seed) % 10 >= tenths;
    switch_to(map);

    size_t shifted = 0;
    for (int64_t id = 0; id < ROWS; id++)
        shifted += kept[id] && owns(moving, id) &&
                   row_index_stored(&moving_x->index, (uint64_t)id) != stored[id];
    ck_assert_uint_eq(shifted, 0);
    ck_assert_uint_le(moving_x->index.stored_rows, ROWS + 1); /* free places are used again */
    assert_same("", kept);
    ck_assert_uint_eq(copy_rows(whole, moving), ROWS);
    while (round % 2 && moving_x->is_untidy)
        variable_pack(&moving->store, moving_x);
    if (round % 2)
        ck_assert_uint_le(moving_x->index.stored_rows, moving_x->index.row_count + 4);
}

/* Gives how many rows it was sent. */
static size_t follow_round(struct follow_cursor *cursor)
{
    static table expected;
    run(shard_pull, whole, (struct item){0}, 0, ROWS, 0, expected);
    struct follow_request request = {"x", .arena = &arena, *cursor};
    assert_done(store_follow(&moving->store, &request, &error) && !request.more);
    for (size_t i = 0; i < request.id_count; i++)
        if (!owns(moving, request.ids[i]) ||
            memcmp((float *)request.output + i * WIDTH, expected[request.ids[i]],
                   sizeof *expected) != 0)
            ck_abort_msg("a follower got a wrong row %d", (int)request.ids[i]);
    free(request.output);
    *cursor = request.cursor;
    return request.id_count;
}

static void assert_followed(void)
{
    struct follow_cursor cursor = {0};
    ck_assert_uint_eq(follow_round(&cursor), moving_x->index.row_count);
    static table zeros;
    run(shard_write, whole, (struct item){0}, 500, 700, 0, zeros);
    run(shard_write, moving, (struct item){0}, 500, 700, 0, zeros);
    ck_assert_uint_eq(follow_round(&cursor), row_index_ordinal(&moving_x->index, 700) -
                                                 row_index_ordinal(&moving_x->index, 500));
}

static void close_shards(void)
{
    variable_release(&moving->store, moving_x);
    assert_done(shard_drop(moving, &(struct origin){0}, "x", &error));
    ck_assert_uint_eq(moving->store.memory.used_bytes, 0);
    shard_free(moving);
    shard_free(whole);
    device->close(device);
}

START_TEST(rows_stay_where_they_are_and_train_alike_while_partitions_come_and_go)
{
    assert_done((device = open_device()));
    whole = open_shard(1, &specs[_i / 2], ROWS, WIDTH);
    moving = open_shard(_i % 2 ? 1 : 8, &specs[_i / 2], ROWS, WIDTH);
    moving_x = catalog_acquire(&moving->store, "x", &error);
    for (int round = 0; round < ROUNDS; round++) {
        move_partitions(round);
        train();
        assert_followed();
        assert_same("", NULL);
        assert_same("m", NULL);
        ck_assert_uint_eq(copy_rows(moving, whole),
                          moving_x->index.row_count); /* changes nothing */
        assert_same("", NULL);
        arena_free(&arena);
    }
    close_shards();
}
END_TEST

static float *pull_row(struct shard *shard, int64_t id, const char *slot)
{
    struct item item = {{"x", .has_ids = true, .ids = &id, 1}, slot};
    struct data_request request = {{0}, &item, 1, .arena = &arena};
    assert_done(shard_pull(shard, &request, &error));
    return request.output;
}

/* Its arrays share an allocation at first, then are too large to, and then grow where they are. */
START_TEST(a_variable_keeps_its_rows_as_it_grows_large)
{
    enum { LARGE_ROWS = 40 << 10, LARGE_WIDTH = 256 };
    static const struct spec spec = {"adagrad", DTYPE_F32, {{"lr", 1}, {"initial_accumulator", 3}}};
    assert_done((device = open_device()));
    whole = open_shard(1, &spec, LARGE_ROWS, LARGE_WIDTH);
    moving = open_shard(8, &spec, LARGE_ROWS, LARGE_WIDTH);
    moving_x = catalog_acquire(&moving->store, "x", &error);
    struct cluster_map first = moving->store.config.map, next = first, *map = &next;
    ck_assert(moving_x->arrays_share);
    for (uint32_t last_gained = 6; last_gained <= 7; last_gained++) {
        for (size_t partition = 0; partition < PARTITION_COUNT; partition++)
            map->owners[partition] = first.owners[partition] > last_gained;
        switch_to(map);
        ck_assert(!moving_x->arrays_share);
    }
    ck_assert_uint_eq(moving->store.memory.used_bytes, whole->store.memory.used_bytes);
    for (int64_t id = 0; id < LARGE_ROWS; id += 13) {
        if (placement_shard(moving_x->definition.placement, &first, (uint64_t)id) != 0)
            continue;
        float *expected = pull_row(whole, id, ""), *found = pull_row(moving, id, "");
        float *slot = pull_row(moving, id, "a");
        ck_assert(memcmp(found, expected, sizeof(float[LARGE_WIDTH])) == 0 &&
                  slot[LARGE_WIDTH - 1] == 3);
        free(expected);
        free(found);
        free(slot);
    }
    arena_free(&arena);
    close_shards();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_variable_keeps_its_rows_as_it_grows_large);
    tcase_add_loop_test(tests,
                        rows_stay_where_they_are_and_train_alike_while_partitions_come_and_go, 0,
                        2 * COUNT(specs));
}
