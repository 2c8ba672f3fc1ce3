/*
 * A large table that nobody trains, in the shape of `sparse`. No two of its rows are alike, in the
 * weights or in either slot. A failure aborts.
 */
#ifndef BENCH_BALLAST_H
#define BENCH_BALLAST_H

#include <paramd.h>

#include "tests/bench/inputs.h"

struct ballast;

/* Its weights and slots together take `bytes`. It is of fixed size if `key` is NULL. */
struct ballast *ballast_new(paramd_client *client, double bytes, key_fn *key);
void ballast_free(struct ballast *ballast);

/* Of its weights and slots, and any keys. */
double ballast_bytes(const struct ballast *ballast);

/* Bytes a second, in one pull of its weights: a third of it. The median of a few. */
double ballast_pull_rate(struct ballast *ballast);

/* Checks that every weight and slot has the bits that it began with. */
void ballast_check(struct ballast *ballast);

#endif
