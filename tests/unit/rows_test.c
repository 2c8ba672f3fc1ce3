/* Placement, the index of a shard's rows, and the checks on values. */
#include <float.h>
#include <math.h>

#include "common/values.h"
#include "server/store/row_index.h"
#include "tests/support/suite.h"

static void check_shard(struct placement placement, const struct cluster_map *map, uint32_t shard,
                        uint64_t rows, uint64_t most)
{
    struct row_index index;
    ck_assert(row_index_build(&index, &(struct row_index){0}, placement, map, shard, rows));
    struct run_cursor runs = {placement, map, shard, 0, rows};
    uint64_t left = run_cursor_next(&runs, most);
    uint64_t local = 0;
    size_t wrong = 0;
    for (uint64_t row = 0; row < rows; row++) {
        bool owned = placement_shard(placement, map, row) == shard;
        wrong += row_index_has(&index, row) != owned || row_index_ordinal(&index, row) != local;
        if (!owned)
            continue;
        wrong += row_index_stored(&index, row) != local || row_index_id(&index, local) != row;
        local++;
        wrong += runs.row - left != row || left > most;
        if (--left == 0)
            left = run_cursor_next(&runs, most);
    }
    ck_assert(wrong == 0 && left == 0 && row_index_ordinal(&index, rows) == local);
    ck_assert(index.row_count == local && index.stored_rows == local);
    row_index_free(&index);
}

START_TEST(the_index_and_the_runs_agree_with_the_placement)
{
    uint64_t seed = 1;
    for (int trial = 0; trial < 200; trial++) {
        struct cluster_map map;
        cluster_map_init(&map, 1 + random_bits(&seed) % 7);
        unsigned shift = random_bits(&seed) % 6;
        struct placement placement = {random_bits(&seed), shift == 5 ? WHOLE_BLOCK_SHIFT : shift};
        uint64_t rows = trial % 4 ? random_bits(&seed) % 3000 : 1024 * (uint64_t)(trial % 3);
        for (uint32_t shard = 0; shard < map.shard_count; shard++)
            check_shard(placement, &map, shard, rows, 1 + random_bits(&seed) % 40);
    }
}
END_TEST

/* Other clients compute this from paramd.proto's formula, and so it can never change. */
START_TEST(partitions_follow_the_published_formula)
{
    struct cluster_map map;
    for (uint32_t partition = 0; partition < PARTITION_COUNT; partition++)
        map.owners[partition] = partition;
    ck_assert_uint_eq(placement_shard((struct placement){0, 2}, &map, 3), 0);
    ck_assert_uint_eq(placement_shard((struct placement){0, 2}, &map, 4), 632);
    ck_assert_uint_eq(placement_shard((struct placement){UINT64_C(1) << 63, 0}, &map, 2), 753);
}
END_TEST

START_TEST(a_value_out_of_bounds_is_found_at_any_offset)
{
    const struct {
        double f32, f64;
        bool finite, gradient;
    } cases[] = {
        {-0x1.fffffep63, -0x1.fffffffffffffp511, true, true},
        {0x1p-149, DBL_TRUE_MIN, true, true},
        {0x1p64, 0x1p512, true, false},
        {-FLT_MAX, -DBL_MAX, true, false},
        {INFINITY, -INFINITY, false, false},
        {NAN, -NAN, false, false},
    };
    for (size_t c = 0; c < COUNT(cases); c++) {
        for (size_t count = 1; count <= 21; count++) {
            for (size_t at = 0; at < count; at++) {
                float f32[21] = {0};
                double f64[21] = {0};
                f32[at] = (float)cases[c].f32;
                f64[at] = cases[c].f64;
                ck_assert(
                    values_within(f32, count, DTYPE_F32, BOUND_FINITE) == cases[c].finite &&
                    values_within(f64, count, DTYPE_F64, BOUND_FINITE) == cases[c].finite &&
                    values_within(f32, count, DTYPE_F32, BOUND_GRADIENT) == cases[c].gradient &&
                    values_within(f64, count, DTYPE_F64, BOUND_GRADIENT) == cases[c].gradient &&
                    values_within(f32, at, DTYPE_F32, BOUND_MODEST));
            }
        }
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_index_and_the_runs_agree_with_the_placement);
    tcase_add_test(tests, partitions_follow_the_published_formula);
    tcase_add_test(tests, a_value_out_of_bounds_is_found_at_any_offset);
}
