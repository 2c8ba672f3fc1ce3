/* When a keyed table gives its memory back and when it must not, on a clock that the test moves. */
#include <stdlib.h>

#include "server/shard/data.h"
#include "server/shard/removal.h"
#include "server/shard/variables.h"
#include "server/store/catalog.h"
#include "server/store/keyed/keyed.h"
#include "server/store/rows.h"
#include "server/store/scan.h"
#include "tests/support/suite.h"

enum { ROWS = 40000, WIDTH = 16 };

static struct device *device;
static struct shard *shard;
static struct variable *table;
static struct arena arena;
static struct error error;
static double now;

#define assert_done(call) ck_assert_msg(call, "%s: %s", #call, error.message)

static double read_clock(void)
{
    return now;
}

static void open_table(int64_t width, double max_rows)
{
    now = 1000;
    assert_done((device = cpu_device_open(instruction_set_best(), 1, &error)));
    struct store_config config = {.device = device, 1 << 30, read_clock};
    cluster_map_init(&config.map, 1);
    shard = shard_new(&config, 1);
    struct create_request request = {.definition = {.init = {INIT_NORMAL, .stddev = 1}}};
    struct definition *definition = &request.definition;
    struct named_option options[] = {{"max_rows", max_rows}, {"when_full", .text = "evict"}};
    assert_done(definition_set_name(definition, "x", &error) &&
                definition_set_shape(definition, (int64_t[]){-1, width}, 2, &error) &&
                optimizer_init(&definition->optimizer, "adagrad", true, options,
                               max_rows ? COUNT(options) : 0, &error) &&
                definition_finish(definition, &error) &&
                shard_create(shard, &request, &(struct create_result){0}, &error));
    table = catalog_acquire(&shard->store, "x", &error);
}

static void close_table(void)
{
    variable_release(&shard->store, table);
    assert_done(shard->store.memory.used_bytes ==
                table->bytes + table->overhead_bytes + table->changes.bytes);
    shard_free(shard);
    device->close(device);
    arena_free(&arena);
}

/* On the keys from `first` to `end`, but not the multiples of `spared`. It gives a pull's rows. */
static void *run(bool (*operation)(struct shard *, struct data_request *, struct error *),
                 int64_t first, int64_t end, int64_t spared)
{
    int64_t *keys = arena_array(&arena, (size_t)(end - first), sizeof *keys);
    size_t count = 0;
    for (int64_t key = first; key < end; key++)
        if (!spared || key % spared)
            keys[count++] = key;
    struct item item = {.rows = {"x", .has_ids = true, .ids = keys, count}};
    struct data_request request = {{0}, &item, 1, .arena = &arena};
    assert_done(operation(shard, &request, &error));
    return request.output;
}

static void make(int64_t first, int64_t end)
{
    free(run(shard_pull, first, end, 0));
}

/* Whether it gave anything back. */
static bool sweep_for(double seconds)
{
    uint64_t before = table->bytes;
    for (int tenths = 0; tenths < seconds * 10; tenths++, now += 0.1)
        shard_sweep(shard);
    return table->bytes < before;
}

START_TEST(a_table_that_grows_or_churns_keeps_its_memory)
{
    open_table(WIDTH, ROWS);
    for (int64_t first = 0; first < 3 * ROWS; first += 2000) {
        make(first, first + 2000);
        ck_assert(!sweep_for(3));
    }
    ck_assert_uint_eq(table->moves, 0);
    close_table();
}
END_TEST

START_TEST(a_table_that_fills_and_empties_by_turns_soon_keeps_its_memory)
{
    open_table(WIDTH, 0);
    int shrunk = 0;
    for (int turn = 0; turn < 8; turn++) {
        make(0, ROWS);
        run(shard_delete, 0, ROWS, 0);
        shrunk += sweep_for(6);
    }
    ck_assert_int_eq(shrunk, 2);
    ck_assert(sweep_for(6) && table->keyed->table.capacity == 1);
    make(0, ROWS);
    close_table();
}
END_TEST

START_TEST(no_row_moves_while_an_export_is_open_and_those_that_move_are_stamped)
{
    open_table(WIDTH, 0);
    make(0, ROWS);
    run(shard_delete, 0, ROWS, 10);
    struct row_export export;
    ck_assert(rows_export_begin(&export, &shard->store, table, &arena));
    ck_assert(!sweep_for(10) && !table->moves);
    rows_export_end(&export);

    struct follow_cursor cursor = {0};
    const struct key_table *keys = &table->keyed->table;
    assert_done(changes_open_round(&table->changes, &shard->store.memory, keys->capacity, true,
                                   &cursor, &(bool){0}, &error));
    uint64_t stamp_bytes = table->changes.bytes;
    ck_assert(sweep_for(1) && table->changes.bytes < stamp_bytes);
    for (int64_t key = 0; key < ROWS; key += 10) {
        uint32_t row;
        key_table_find(keys, &key, 1, &row);
        ck_assert(row < keys->end && (row != key) == (table->changes.stamps[row] > cursor.until));
    }
    close_table();
}
END_TEST

static void *(*real_shrink)(struct batch *batch, void *memory, size_t bytes, size_t new_bytes);

static void *shrink_only_weights(struct batch *batch, void *memory, size_t bytes, size_t new_bytes)
{
    return memory == table->allocations[0].memory ? real_shrink(batch, memory, bytes, new_bytes)
                                                  : NULL;
}

START_TEST(what_a_full_device_cannot_give_back_stays_counted_until_it_can)
{
    enum { AGAIN = ROWS / 5 };
    open_table(WIDTH, 0);
    float *expected = run(shard_pull, 0, ROWS, 0);
    run(shard_delete, 0, ROWS, 10);
    real_shrink = device->shrink;
    device->shrink = shrink_only_weights;
    ck_assert(!sweep_for(5));
    make(ROWS - AGAIN, ROWS);
    device->shrink = real_shrink;
    ck_assert(sweep_for(5));
    ck_assert_uint_eq(table->bytes, keyed_bytes_for(table, table->keyed->table.capacity));
    float *found = run(shard_pull, 0, ROWS, 0);
    ck_assert(memcmp(found, expected, sizeof(float[ROWS][WIDTH])) == 0);
    free(found);
    free(expected);
    close_table();
}
END_TEST

/* So many keys have some pairs that only the finer kind of cursor can come between. */
START_TEST(a_scan_of_one_key_at_a_time_gives_each_once)
{
    enum { KEYS = 200000 };
    static uint8_t seen[KEYS];
    open_table(1, 0);
    table->keyed->table.seed = 1;
    make(0, KEYS);
    size_t fine = 0;
    uint64_t cursor = 0;
    do {
        struct arena reply = {0};
        struct scan_request request = {"x", .limit = 1, &reply, cursor};
        if (!store_scan(&shard->store, &request, &error) || request.count > 1)
            ck_abort_msg("%s", error.message);
        if (request.count)
            seen[request.keys[0]]++;
        cursor = request.cursor;
        fine += cursor && !(cursor >> 32 & 1);
        arena_free(&reply);
    } while (cursor);
    ck_assert(fine && seen[0] == 1 && memcmp(seen, seen + 1, KEYS - 1) == 0);
    close_table();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_table_that_grows_or_churns_keeps_its_memory);
    tcase_add_test(tests, a_table_that_fills_and_empties_by_turns_soon_keeps_its_memory);
    tcase_add_test(tests, no_row_moves_while_an_export_is_open_and_those_that_move_are_stamped);
    tcase_add_test(tests, what_a_full_device_cannot_give_back_stays_counted_until_it_can);
    tcase_add_test(tests, a_scan_of_one_key_at_a_time_gives_each_once);
}
