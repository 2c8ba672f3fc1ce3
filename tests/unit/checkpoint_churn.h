/* A model on the rig's shards that is changed at random, in every way that a save must notice. */
#ifndef UNIT_CHECKPOINT_CHURN_H
#define UNIT_CHECKPOINT_CHURN_H

#include "server/store/catalog.h"
#include "tests/unit/checkpoint_rig.h"

/* The first two are enough for tests that save thousands of times. */
enum churn_variable {
    CHURN_TABLE,
    CHURN_KEYED,
    CHURN_SIGNS,
    CHURN_CACHE,
    CHURN_DENSE,
    CHURN_COUNT
};

/* The first `count` of them, each with some rows. */
void churn_create(size_t count);
void churn_create_again(enum churn_variable variable);

enum churn_verb { CHURN_PUSH, CHURN_PULL, CHURN_WRITE, CHURN_DELETE };

/* Of the ids from `first` on. Each element of a push or a write is `value`. */
void churn_rows(enum churn_verb verb, enum churn_variable variable, int64_t first, size_t count,
                float value);

/* A small change of rows or keys, which any thread may make. */
void churn_a_little(uint64_t *seed);

/* That, or a change of options, the clock or a variable, or a push that misses a shard. */
void churn_anything(uint64_t *seed);

/* Of all that a restore must bring back, on any layout: also keys, idle times and admission. */
uint64_t churn_digest(void);

#endif
