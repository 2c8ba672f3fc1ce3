/*
 * Every later paramd must restore tests/data/checkpoint-v1, so never save it again. It is the rig's
 * model after two steps on two shards, and the values here follow from docs/optimizers.md.
 */
#include <unistd.h>

#include "tests/support/process.h"
#include "tests/unit/checkpoint_model.h"

enum { MAX_VALUES = 10 };

static const struct {
    const char *variable, *array;
    double tolerance;
    size_t count;
    double values[MAX_VALUES];
} arrays[] = {
    {"frozen", "weights", 0, 3, {1.5, 1.5, 1.5}},
    {"layer/w", "weights", 1e-15, 4, {1.325, 1.15, 0.975, 0.8}},
    {"layer/w", "a", 0, 4, {1.5, 3, 4.5, 6}},
    {"scale", "weights", 0, 1, {1.125}},
    {"table",
     "weights",
     1e-6,
     10,
     {0.643938, -0.212125, 0.351472, -0.031371, 0.274550, 0.029460, 0.239482, 0.059407, 0.219459,
      0.077176}},
    {"table", "h", 0, 5, {5, 25, 61, 113, 181}},
    {"table",
     "average",
     1e-6,
     10,
     {0.755741, 0.011482, 0.501472, 0.168629, 0.434596, 0.221516, 0.404108, 0.247552, 0.386700,
      0.263000}},
    {"table", "average_count", 0, 5, {2, 2, 2, 2, 2}},
};

static const struct {
    const char *name;
    enum dtype dtype;
    size_t rank;
    uint64_t step;
    double first_lr, lr;
} variables[] = {
    {"frozen", DTYPE_BF16, 1},
    {"layer/w", DTYPE_F64, 2, 2, 0.1, 0.025},
    {"scale", DTYPE_F16, 0, 2, 0.25, 0.0625},
    {"table", DTYPE_F32, 2, 2, 1, 0.25},
};

START_TEST(a_version_1_checkpoint_restores_on_any_number_of_shards)
{
    rig_reset((struct rig_layout){(uint32_t)_i});
    const char *fixture = relocated(SOURCE("tests/data/checkpoint-v1"));
    ck_assert(symlink(fixture, rig_directory(0, "v1").text) == 0);
    assert_done(rig_restore("v1"));
    for (size_t i = 0; i < COUNT(arrays); i++) {
        double values[MAX_VALUES];
        ck_assert_uint_eq(model_read(arrays[i].variable, arrays[i].array, values, MAX_VALUES),
                          arrays[i].count);
        for (size_t v = 0; v < arrays[i].count; v++)
            assert_close(values[v], arrays[i].values[v], arrays[i].tolerance);
    }
    for (size_t i = 0; i < COUNT(variables); i++) {
        struct variable_view view = model_view(variables[i].name);
        ck_assert_int_eq(view.definition.dtype, variables[i].dtype);
        ck_assert_uint_eq(view.definition.rank, variables[i].rank);
        ck_assert_uint_eq(view.progress.step, variables[i].step);
        assert_close(view.definition.optimizer.option[OPTION_LR], variables[i].first_lr, 0);
        assert_close(view.progress.optimizer.option[OPTION_LR], variables[i].lr, 0);
    }
    uint64_t restored = model_digest();
    model_create(MODEL_FULL); /* as a worker that starts again does */
    ck_assert_uint_eq(model_digest(), restored);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, rig_set_up, rig_tear_down);
    tcase_add_loop_test(tests, a_version_1_checkpoint_restores_on_any_number_of_shards, 1,
                        RIG_MAX_SHARDS + 1);
}
