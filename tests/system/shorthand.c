#include "tests/system/shorthand.h"

#include <stdio.h>
#include <stdlib.h>

static struct paramd_option parse_option(const char *name, const char *value)
{
    char *end;
    double number = strtod(value, &end);
    return *end ? (struct paramd_option){name, .text = value}
                : (struct paramd_option){name, number};
}

void parse_recipe(struct recipe *recipe, const char *text)
{
    *recipe = (struct recipe){0};
    ck_assert_int_lt(snprintf(recipe->words, RECIPE_MAX_TEXT, "%s", text), RECIPE_MAX_TEXT);
    char *rest;
    for (char *word = strtok_r(recipe->words, " ", &rest); word;
         word = strtok_r(NULL, " ", &rest)) {
        char *equals = strchr(word, '=');
        if (!equals) {
            recipe->rule = word;
            continue;
        }
        *equals = '\0';
        ck_assert_uint_lt(recipe->option_count, RECIPE_MAX_OPTIONS);
        recipe->options[recipe->option_count++] = parse_option(word, equals + 1);
    }
}

enum paramd_code try_create(const char *text, const struct paramd_definition *definition,
                            paramd_variable **variable)
{
    struct recipe recipe;
    parse_recipe(&recipe, text);
    struct paramd_definition complete = *definition;
    complete.rule = recipe.rule;
    complete.options = recipe.options;
    complete.option_count = recipe.option_count;
    return paramd_create(client, &complete, variable, &last_error);
}

enum paramd_code try_set(const char *name, const char *text)
{
    struct recipe recipe;
    parse_recipe(&recipe, text);
    return paramd_set(client, name, recipe.options, recipe.option_count, &last_error);
}

paramd_variable *create_with(const char *text, const struct paramd_definition *definition)
{
    paramd_variable *variable;
    enum paramd_code code = try_create(text, definition, &variable);
    ck_assert_msg(code == PARAMD_OK, "%s: %s", text, last_error.message);
    return variable;
}

void drop(const char *name)
{
    assert_ok(paramd_drop(client, name, &last_error));
}

enum paramd_dtype arithmetic_of(const paramd_variable *variable)
{
    return paramd_variable_dtype(variable) == PARAMD_FLOAT64 ? PARAMD_FLOAT64 : PARAMD_FLOAT32;
}

size_t elements_in(const paramd_variable *variable, struct paramd_rows rows)
{
    size_t count = rows.kind == PARAMD_ALL_ROWS ? paramd_variable_rows(variable) : rows.count;
    return count * paramd_variable_width(variable);
}

void *from_doubles(const double *values, size_t count, enum paramd_dtype dtype)
{
    void *out = calloc(count + 1, paramd_dtype_size(dtype));
    ck_assert(paramd_convert(values, PARAMD_FLOAT64, out, dtype, count));
    return out;
}

double *to_doubles(const void *values, size_t count, enum paramd_dtype dtype)
{
    double *out = calloc(count + 1, sizeof *out);
    ck_assert(paramd_convert(values, dtype, out, PARAMD_FLOAT64, count));
    return out;
}

enum paramd_code try_push_as(struct transport transport, const paramd_variable *variable,
                             struct paramd_rows rows, const double *gradient)
{
    size_t count = elements_in(variable, rows);
    void *typed = from_doubles(gradient, count, transport.dtype);
    struct paramd_push_item item = {
        variable, rows, typed, count, transport.dtype, .wire = transport.wire};
    enum paramd_code code = paramd_push(client, &item, 1, &last_error);
    free(typed);
    return code;
}

void write_as(enum paramd_dtype dtype, const paramd_variable *variable, enum paramd_write_kind kind,
              struct paramd_rows rows, const double *values)
{
    size_t count = elements_in(variable, rows);
    void *typed = from_doubles(values, count, dtype);
    struct paramd_write_item item = {variable, rows, typed, count, dtype, kind};
    assert_ok(paramd_write(client, &item, 1, &last_error));
    free(typed);
}

double *pull_as(struct transport transport, const paramd_variable *variable,
                struct paramd_rows rows, const char *slot)
{
    size_t count = elements_in(variable, rows);
    void *typed = calloc(count + 1, paramd_dtype_size(transport.dtype));
    struct paramd_pull_item item = {variable,        rows, typed,         count,
                                    transport.dtype, slot, transport.wire};
    assert_ok(paramd_pull(client, &item, 1, &last_error));
    double *values = to_doubles(typed, count, transport.dtype);
    free(typed);
    return values;
}

void assert_pulled_at(const char *file, int line, double *actual, const double *expected,
                      size_t count, double tolerance)
{
    for (size_t i = 0; i < count; i++)
        assert_close_at(file, line, actual[i], expected[i], tolerance);
    free(actual);
}
