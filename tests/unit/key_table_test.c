#include "common/key_table.h"
#include "common/placement.h"
#include "tests/support/suite.h"

enum { KEYS = 20000, TURNS = 400000 };

/* Sequential, strided by a power of two or a Fibonacci number, and alike but for the high bits. */
static const uint64_t strides[] = {1, UINT64_MAX, 4096, 832040, UINT64_C(1) << 49};

START_TEST(it_agrees_with_a_plain_array_and_reuses_freed_rows)
{
    static uint32_t rows[KEYS], found[KEYS];
    static int64_t keys[KEYS];
    struct key_table table;
    key_table_init(&table);
    table.seed = 7;
    for (size_t i = 0; i < KEYS; i++) {
        keys[i] = (int64_t)(i * strides[_i]);
        rows[i] = NO_ROW;
    }
    uint32_t count = 0, most = 0;
    uint64_t seed = 1;
    for (size_t turn = 1; turn <= TURNS; turn++) {
        size_t i = random_bits(&seed) % KEYS;
        bool fills = turn / (TURNS / 4) % 2 == 0;
        if (rows[i] == NO_ROW && (fills || turn % 8 == 0)) {
            if (!key_table_grow(&table, count / 64 * 64 + 64) ||
                !key_table_expect(&table, &keys[i], 1))
                ck_abort();
            rows[i] = key_table_add(&table, keys[i], i);
            most = ++count > most ? count : most;
        } else if (rows[i] != NO_ROW && (!fills || turn % 8 == 0)) {
            key_table_remove(&table, rows[i]);
            rows[i] = NO_ROW;
            count--;
        }
        if (turn % 10000 == 0) {
            key_table_find(&table, keys, KEYS, found);
            ck_assert(memcmp(found, rows, sizeof rows) == 0);
        }
    }
    ck_assert_uint_eq(table.end, most);
    for (uint32_t row = key_table_next(&table, 0); row < table.end;
         row = key_table_next(&table, row + 1), count--)
        ck_assert_uint_eq(rows[key_note(&table, row)], row);
    ck_assert_uint_eq(count, 0);
    key_table_free(&table);
}
END_TEST

START_TEST(any_pattern_of_keys_spreads_evenly_over_shards_and_over_the_index)
{
    enum { SHARDS = 7, PARTS = 1 << KEY_PART_BITS };
    struct cluster_map map;
    cluster_map_init(&map, SHARDS);
    struct key_table table;
    key_table_init(&table);
    table.seed = 0;
    ck_assert(key_table_grow(&table, KEYS));
    size_t on_shard[SHARDS] = {0};
    for (uint64_t i = 0; i < KEYS; i++) {
        int64_t key = (int64_t)(i * strides[_i]);
        on_shard[placement_shard((struct placement){5, 0, true}, &map, (uint64_t)key)]++;
        if (!key_table_expect(&table, &key, 1))
            ck_abort();
        key_table_add(&table, key, 0);
    }
    for (size_t shard = 0; shard < SHARDS; shard++)
        assert_close((double)on_shard[shard], (double)KEYS / SHARDS, 0.1);
    for (size_t part = 0; part < PARTS; part++)
        assert_close(table.parts[part].count, (double)KEYS / PARTS, 0.6);
    key_table_free(&table);
}
END_TEST

/* As docs/protocol.md has them. */
START_TEST(keys_are_in_their_documented_partitions)
{
    struct cluster_map map;
    cluster_map_init(&map, PARTITION_COUNT);
    struct placement spread = {0, 0, true}, whole = {0, WHOLE_BLOCK_SHIFT, true};
    ck_assert_uint_eq(placement_shard(spread, &map, 1), 80);
    ck_assert_uint_eq(placement_shard(spread, &map, (uint64_t)-1), 478);
    ck_assert_uint_eq(placement_shard(whole, &map, (uint64_t)-1), 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, it_agrees_with_a_plain_array_and_reuses_freed_rows, 0,
                        COUNT(strides));
    tcase_add_loop_test(tests, any_pattern_of_keys_spreads_evenly_over_shards_and_over_the_index, 0,
                        COUNT(strides));
    tcase_add_test(tests, keys_are_in_their_documented_partitions);
}
