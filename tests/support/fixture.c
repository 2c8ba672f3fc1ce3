#include "tests/support/fixture.h"

#include <stdlib.h>

struct test_cluster cluster;
paramd_client *client;

void start(size_t shards, const char *const *flags)
{
    cluster_start(&cluster, shards, flags);
    client = cluster_connect(&cluster, &(struct paramd_connect_options){.timeout = 120});
}

void stop(void)
{
    paramd_close(client);
    cluster_stop(&cluster);
}

paramd_variable *create(const struct paramd_definition *definition)
{
    paramd_variable *variable;
    assert_ok(paramd_create(client, definition, &variable, &last_error));
    return variable;
}

uint64_t step_of(const char *name)
{
    struct paramd_description *description;
    assert_ok(paramd_describe(client, name, &description, &last_error));
    uint64_t step = description->step;
    paramd_free(description);
    return step;
}

static size_t count_of(const paramd_variable *variable, struct paramd_rows rows)
{
    size_t count = rows.kind == PARAMD_ALL_ROWS ? paramd_variable_rows(variable) : rows.count;
    return count * paramd_variable_width(variable);
}

static void *in_dtype(const paramd_variable *variable, const double *values, size_t count)
{
    void *out = calloc(count + 1, sizeof(double));
    for (size_t i = 0; i < count; i++) {
        if (paramd_variable_dtype(variable) == PARAMD_FLOAT32)
            ((float *)out)[i] = (float)values[i];
        else
            ((double *)out)[i] = values[i];
    }
    return out;
}

void push(const paramd_variable *variable, struct paramd_rows rows, const double *gradient)
{
    size_t count = count_of(variable, rows);
    void *typed = in_dtype(variable, gradient, count);
    struct paramd_push_item item = {variable, rows, typed, count, paramd_variable_dtype(variable)};
    assert_ok(paramd_push(client, &item, 1, &last_error));
    free(typed);
}

void write_rows(const paramd_variable *variable, enum paramd_write_kind kind,
                struct paramd_rows rows, const double *values)
{
    size_t count = count_of(variable, rows);
    void *typed = in_dtype(variable, values, count);
    struct paramd_write_item item = {variable, rows, typed, count, paramd_variable_dtype(variable),
                                     kind};
    assert_ok(paramd_write(client, &item, 1, &last_error));
    free(typed);
}

double *pull(const paramd_variable *variable, struct paramd_rows rows, const char *slot)
{
    size_t count = count_of(variable, rows);
    void *typed = calloc(count + 1, sizeof(double));
    struct paramd_pull_item item = {variable, rows, typed, count, paramd_variable_dtype(variable),
                                    slot};
    assert_ok(paramd_pull(client, &item, 1, &last_error));
    if (item.dtype == PARAMD_FLOAT64)
        return typed;
    double *values = calloc(count + 1, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = ((float *)typed)[i];
    free(typed);
    return values;
}

void assert_rows(const paramd_variable *variable, struct paramd_rows rows, const double *expected,
                 double tolerance)
{
    double *values = pull(variable, rows, NULL);
    for (size_t i = 0, count = count_of(variable, rows); i < count; i++)
        assert_close(values[i], expected[i], tolerance);
    free(values);
}

double *random_values(uint64_t *seed, size_t count)
{
    double *values = calloc(count + 1, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = random_signed(seed);
    return values;
}
