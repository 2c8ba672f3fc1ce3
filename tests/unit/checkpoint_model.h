/* A tiny model on the rig's shards, with every kind of array. tests/data/checkpoint-v1 is of it. */
#ifndef UNIT_CHECKPOINT_MODEL_H
#define UNIT_CHECKPOINT_MODEL_H

#include "server/store/catalog.h"
#include "tests/unit/checkpoint_rig.h"

/* The small one has a spread and a whole variable, for tests that save thousands of times. */
enum model_size { MODEL_SMALL = 2, MODEL_FULL = 4 };

void model_create(enum model_size size);

/* One step, in which element i of each variable has a gradient of i + 1. Then it halves each lr. */
void model_train(void);

/* Of all rows, slots, step counts and options. The layout makes no difference to the whole. */
uint64_t model_digest(void);
uint64_t model_shard_digest(uint32_t shard);

/* One array of a variable, from all the shards. Gives the number of values. */
size_t model_read(const char *name, const char *array_name, double *values, size_t room);

/* From the first shard that takes its steps. */
struct variable_view model_view(const char *name);

#endif
