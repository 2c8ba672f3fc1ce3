/*
 * What TensorFlow's, Keras's and PyTorch's own optimizers computed in float64, one case a line of
 * tests/data/vectors.jsonl: options, initial weights, pushes (with null ids if dense) and result.
 * tests/data/record_vectors.py records more.
 */
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/fixture.h"

enum { MAX_ELEMENTS = 64, MAX_OPTIONS = 16, RECORDED_CASES = 68 };

static size_t read_matrix(const json_t *rows, double *out)
{
    size_t width = json_array_size(json_array_get(rows, 0));
    size_t count = json_array_size(rows) * width;
    ck_assert_uint_le(count, MAX_ELEMENTS);
    for (size_t i = 0; i < count; i++)
        out[i] = json_number_value(json_array_get(json_array_get(rows, i / width), i % width));
    return count;
}

static paramd_variable *create_for(const json_t *recorded, struct paramd_definition definition)
{
    struct paramd_option options[MAX_OPTIONS];
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(recorded, "optimizer"), key, value) {
        double number = json_is_true(value) ? 1 : json_number_value(value);
        if (strcmp(key, "rule") == 0)
            definition.rule = json_string_value(value);
        else
            options[definition.option_count++] =
                (struct paramd_option){key, number, json_string_value(value)};
    }
    const json_t *initial = json_object_get(recorded, "initial");
    double values[MAX_ELEMENTS];
    int64_t rows = (int64_t)json_array_size(initial);
    int64_t shape[] = {rows, (int64_t)read_matrix(initial, values) / rows};
    definition.options = options;
    definition.shape = shape;
    definition.rank = 2;
    paramd_variable *variable = create(&definition);
    write_rows(variable, PARAMD_ASSIGN, ALL_ROWS, values);
    return variable;
}

static bool has_option(const json_t *recorded, const char *name, const char *part_of_value)
{
    const char *value =
        json_string_value(json_object_get(json_object_get(recorded, "optimizer"), name));
    return value && strstr(value, part_of_value);
}

static bool allows(const json_t *recorded, enum paramd_locking locking)
{
    return locking != PARAMD_LOCK_FREE ||
           !(has_option(recorded, "rule", "ftrl") || has_option(recorded, "rule", "_sign"));
}

static void replay(const json_t *recorded, enum paramd_dtype dtype, enum paramd_locking locking)
{
    enum paramd_layout layout =
        has_option(recorded, "penalty", "_columns") ? PARAMD_LAYOUT_WHOLE : PARAMD_LAYOUT_SPREAD;
    paramd_variable *variable = create_for(
        recorded, (struct paramd_definition){"x", dtype, .locking = locking, .layout = layout});
    double values[MAX_ELEMENTS];
    const json_t *pushes = json_object_get(recorded, "pushes");
    for (size_t i = 0; i < json_array_size(pushes); i++) {
        const json_t *named = json_object_get(json_array_get(pushes, i), "ids");
        int32_t ids[MAX_ELEMENTS];
        for (size_t j = 0; j < json_array_size(named); j++)
            ids[j] = (int32_t)json_integer_value(json_array_get(named, j));
        read_matrix(json_object_get(json_array_get(pushes, i), "grad"), values);
        push(variable, json_is_null(named) ? ALL_ROWS : paramd_ids32(ids, json_array_size(named)),
             values);
    }

    double *actual = pull(variable, ALL_ROWS, NULL);
    size_t count = read_matrix(json_object_get(recorded, "final"), values);
    ck_assert_uint_gt(count, 0);
    for (size_t i = 0; i < count; i++)
        if (!(fabs(actual[i] - values[i]) <= (dtype == PARAMD_FLOAT64 ? 1e-9 : 1e-4)))
            ck_abort_msg("%s, dtype %d, locking %d: element %zu is %.12g, not %.12g",
                         json_dumps(json_object_get(recorded, "optimizer"), 0), dtype, locking, i,
                         actual[i], values[i]);
    free(actual);
    assert_ok(paramd_drop(client, "x", &last_error));
}

START_TEST(rules_give_the_recorded_results)
{
    start(_i ? 3 : 1, NULL);
    FILE *file = fopen(relocated(SOURCE("tests/data/vectors.jsonl")), "r");
    ck_assert_ptr_nonnull(file);
    int cases = 0;
    for (json_t *recorded; (recorded = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL)); cases++) {
        for (enum paramd_locking locking = PARAMD_MUTEX; locking <= PARAMD_HOGWILD; locking++) {
            if (!allows(recorded, locking))
                continue;
            replay(recorded, PARAMD_FLOAT32, locking);
            replay(recorded, PARAMD_FLOAT64, locking);
        }
        json_decref(recorded);
    }
    fclose(file);
    ck_assert_int_eq(cases, RECORDED_CASES);
    stop();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, rules_give_the_recorded_results, 0, 2);
}
