/* Short forms of what the tests of keyed variables and of followers ask. */
#ifndef SYSTEM_KEYED_FIXTURE_H
#define SYSTEM_KEYED_FIXTURE_H

#include "tests/system/saving_fixture.h"

#define KEYED(name, width, ...) DEFINITION(name, SHAPE(PARAMD_KEYED, width), __VA_ARGS__)
#define NAMES(...)                                   \
    .variables = (const char *const[]){__VA_ARGS__}, \
    .variable_count = COUNT(((const char *[]){__VA_ARGS__}))

/* The keys from `first` on. They last until the next call on this thread. */
struct paramd_rows keys_from(int64_t first, size_t count);

/* Every element of the gradient is `value`. */
enum paramd_code try_push_all(const paramd_variable *variable, struct paramd_rows rows,
                              double value);
#define push_all(...) assert_ok(try_push_all(__VA_ARGS__))

/* A read-only pull, from malloc. */
double *peek(const paramd_variable *variable, struct paramd_rows rows);
double peek_one(const paramd_variable *variable, int64_t key);

uint64_t rows_in(const char *name);
void await_rows(const char *name, uint64_t rows);

/* A whole scan, in rising order, from malloc. */
int64_t *scan_all(const paramd_variable *variable, size_t *count);
bool has_row(const paramd_variable *variable, int64_t key);

/* Syncs it. It must then have just the shards' rows, with the bits of a pull in the same way. */
void assert_replica_equal(paramd_replica *replica, const paramd_variable *variable,
                          const struct paramd_follow_options *options);
struct paramd_replica_status status_of(paramd_replica *replica);

#endif
