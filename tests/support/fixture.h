/* One cluster and one client for a test, and short forms of calls that must succeed. */
#ifndef SUPPORT_FIXTURE_H
#define SUPPORT_FIXTURE_H

#include "tests/support/cluster.h"
#include "tests/support/suite.h"

extern struct test_cluster cluster;
extern paramd_client *client;

void start(size_t shards, const char *const *flags);
void stop(void);

#define SHAPE(...) \
    .shape = (const int64_t[]){__VA_ARGS__}, .rank = COUNT(((int64_t[]){__VA_ARGS__}))
#define OPTIONS(...)                                        \
    .options = (const struct paramd_option[]){__VA_ARGS__}, \
    .option_count = COUNT(((struct paramd_option[]){__VA_ARGS__}))
#define DEFINITION(...) (&(struct paramd_definition){__VA_ARGS__})
#define IDS(...) paramd_ids64((const int64_t[]){__VA_ARGS__}, COUNT(((int64_t[]){__VA_ARGS__})))
#define VALUES(...) ((const double[]){__VA_ARGS__})
#define ALL_ROWS ((struct paramd_rows){PARAMD_ALL_ROWS})

paramd_variable *create(const struct paramd_definition *definition);
uint64_t step_of(const char *name);

/* These take and give doubles, whatever the variable's dtype. */
void push(const paramd_variable *variable, struct paramd_rows rows, const double *gradient);
void write_rows(const paramd_variable *variable, enum paramd_write_kind kind,
                struct paramd_rows rows, const double *values);
double *pull(const paramd_variable *variable, struct paramd_rows rows, const char *slot);

void assert_rows(const paramd_variable *variable, struct paramd_rows rows, const double *expected,
                 double tolerance);

/* From malloc, in [-1, 1). */
double *random_values(uint64_t *seed, size_t count);

#endif
