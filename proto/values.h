/* Element types, and the checks on tensors and ids that both ends make. */
#ifndef PROTO_VALUES_H
#define PROTO_VALUES_H

#include <stddef.h>
#include <stdint.h>

#include "proto/error.h"

enum dtype { DTYPE_F32, DTYPE_F64, DTYPE_COUNT };

static inline size_t dtype_size(enum dtype dtype)
{
    return dtype == DTYPE_F32 ? sizeof(float) : sizeof(double);
}

const char *dtype_name(enum dtype dtype);

/* Tensors in a payload have no alignment. */
typedef float loose_f32 __attribute__((aligned(1), may_alias));
typedef double loose_f64 __attribute__((aligned(1), may_alias));

enum value_bound {
    BOUND_FINITE,   /* for the values of a direct write */
    BOUND_GRADIENT, /* the square is finite too */
    BOUND_MODEST    /* so small that any sum of LIMIT_ITEM_IDS of them is a valid gradient */
};

bool values_within(const void *values, size_t count, enum dtype dtype, enum value_bound bound);

/* Names the first value that is out of bounds, and its offset. */
bool values_check(const void *values, size_t count, enum dtype dtype, enum value_bound bound,
                  struct error *error);

bool dtype_check(enum dtype given, enum dtype wanted, struct error *error);
bool ids_check(const int64_t *ids, size_t count, uint64_t rows, struct error *error);
bool range_check(uint64_t begin, uint64_t end, uint64_t rows, struct error *error);
bool lr_check(double lr, struct error *error);
bool decay_check(double decay, struct error *error);

#endif
