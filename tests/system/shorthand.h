/* Optimizers written as text, and calls that take and give doubles through a buffer of any dtype.
 */
#ifndef SYSTEM_SHORTHAND_H
#define SYSTEM_SHORTHAND_H

#include "tests/support/fixture.h"

enum { RECIPE_MAX_OPTIONS = 16, RECIPE_MAX_TEXT = 256 };

/* It points into itself, so it cannot be copied. */
struct recipe {
    const char *rule; /* NULL if the text has only options */
    struct paramd_option options[RECIPE_MAX_OPTIONS];
    size_t option_count;
    char words[RECIPE_MAX_TEXT];
};

/* `text` is like "adam lr=0.1 convention=pytorch". */
void parse_recipe(struct recipe *recipe, const char *text);

/* These leave a failure in last_error. */
enum paramd_code try_create(const char *text, const struct paramd_definition *definition,
                            paramd_variable **variable);
enum paramd_code try_set(const char *name, const char *text);

paramd_variable *create_with(const char *text, const struct paramd_definition *definition);
void drop(const char *name);

enum paramd_dtype arithmetic_of(const paramd_variable *variable);
size_t elements_in(const paramd_variable *variable, struct paramd_rows rows);

/* From malloc. */
void *from_doubles(const double *values, size_t count, enum paramd_dtype dtype);
double *to_doubles(const void *values, size_t count, enum paramd_dtype dtype);

/* The dtype of the caller's buffer, and how it travels. */
struct transport {
    enum paramd_dtype dtype;
    enum paramd_wire wire;
};

enum paramd_code try_push_as(struct transport transport, const paramd_variable *variable,
                             struct paramd_rows rows, const double *gradient);
void write_as(enum paramd_dtype dtype, const paramd_variable *variable, enum paramd_write_kind kind,
              struct paramd_rows rows, const double *values);
double *pull_as(struct transport transport, const paramd_variable *variable,
                struct paramd_rows rows, const char *slot);

/* Compares `count` values, and frees `actual`. */
#define assert_pulled(actual, expected, count, tolerance) \
    assert_pulled_at(__FILE__, __LINE__, actual, expected, count, tolerance)
void assert_pulled_at(const char *file, int line, double *actual, const double *expected,
                      size_t count, double tolerance);

#endif
