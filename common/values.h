/* Element types, and the checks on tensors and ids that both ends make. */
#ifndef COMMON_VALUES_H
#define COMMON_VALUES_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/error.h"
#include "common/streaming.h"
#include "kernels/half.h"

enum { KEYED_AXIS = -1 /* the first of a keyed variable's shape */ };

enum dtype { DTYPE_F32, DTYPE_F64, DTYPE_F16, DTYPE_BF16, DTYPE_COUNT };

static inline size_t dtype_size(enum dtype dtype)
{
    return dtype == DTYPE_F32   ? sizeof(float)
           : dtype == DTYPE_F64 ? sizeof(double)
                                : sizeof(uint16_t);
}

static inline enum half_format dtype_half(enum dtype dtype)
{
    return dtype == DTYPE_F16 ? HALF_F16 : dtype == DTYPE_BF16 ? HALF_BF16 : HALF_NONE;
}

/* That of a variable's arithmetic and slots. */
static inline enum dtype dtype_arithmetic(enum dtype dtype)
{
    return dtype_half(dtype) ? DTYPE_F32 : dtype;
}

/* Rounds to the nearest. The two may not overlap. */
void values_convert(const void *from, enum dtype from_dtype, void *to, enum dtype to_dtype,
                    size_t count);

const char *dtype_name(enum dtype dtype);

/* Tensors in a payload have no alignment. */
typedef float loose_f32 __attribute__((aligned(1), may_alias));
typedef double loose_f64 __attribute__((aligned(1), may_alias));

/* These two are for float32 and float64. */
static inline void values_add(void *restrict sums, const void *restrict terms, enum dtype dtype,
                              size_t count)
{
    enum {
        LINE = 16
    }; /* a loop of known length has no set-up, which is most of a short row's time */
    size_t i = 0;
    for (; dtype == DTYPE_F32 && i + LINE <= count; i += LINE)
#pragma GCC unroll 16
        for (size_t j = 0; j < LINE; j++)
            ((loose_f32 *)sums)[i + j] += ((const loose_f32 *)terms)[i + j];
    if (dtype == DTYPE_F32)
        for (; i < count; i++)
            ((loose_f32 *)sums)[i] += ((const loose_f32 *)terms)[i];
    else
        for (; i < count; i++)
            ((loose_f64 *)sums)[i] += ((const loose_f64 *)terms)[i];
}

/* To minus zero, the one number that leaves every other as it is. */
static inline void values_clear_for_sum(void *sums, enum dtype dtype, size_t count)
{
    for (size_t i = 0; dtype == DTYPE_F32 && i < count; i++)
        ((loose_f32 *)sums)[i] = -0.0F;
    for (size_t i = 0; dtype == DTYPE_F64 && i < count; i++)
        ((loose_f64 *)sums)[i] = -0.0;
}

/* Onto itself, or onto another row. Short rows of whole cache lines take no call. */
static inline void row_move(void *to, const void *from, size_t bytes)
{
    typedef char quarter __attribute__((vector_size(CACHE_LINE / 4), aligned(1), may_alias));
    enum { SHORT_BYTES = 4 * CACHE_LINE };
    if (bytes % CACHE_LINE || bytes > SHORT_BYTES) {
        memmove(to, from, bytes);
        return;
    }
    const quarter *in = from;
    for (quarter *out = to; bytes; bytes -= CACHE_LINE, in += 4, out += 4) {
        quarter a = in[0], b = in[1], c = in[2], d = in[3];
        out[0] = a, out[1] = b, out[2] = c, out[3] = d;
    }
}

static inline void values_divide(void *values, enum dtype dtype, size_t count, double divisor)
{
    if (dtype == DTYPE_F32)
        for (size_t i = 0; i < count; i++)
            ((loose_f32 *)values)[i] /= (float)divisor;
    else
        for (size_t i = 0; i < count; i++)
            ((loose_f64 *)values)[i] /= divisor;
}

enum value_bound {
    BOUND_FINITE,   /* for the values of a direct write */
    BOUND_GRADIENT, /* the square is finite too */
    BOUND_MODEST,   /* so small that any sum of LIMIT_ITEM_IDS of them is a valid gradient */
    BOUND_FLOAT16   /* so small that it surely fits that dtype */
};

bool values_within(const void *values, size_t count, enum dtype dtype, enum value_bound bound);

/* The bound for `given` data that a variable will widen: float64 can square any narrower number. */
static inline enum value_bound bound_before_widening(enum value_bound bound, enum dtype given,
                                                     enum dtype of_variable)
{
    return of_variable == DTYPE_F64 && given != DTYPE_F64 ? BOUND_FINITE : bound;
}

/* Names the first value that is out of bounds in the variable's arithmetic, and its offset. */
bool values_check(const void *values, size_t count, enum dtype dtype, enum value_bound bound,
                  enum dtype of_variable, struct error *error);

/* For a write to a slot. `assigns` is false for any other kind of write. */
bool slot_write_check(const char *slot, bool assigns, struct error *error);
bool values_check_nonnegative(const void *values, size_t count, enum dtype dtype, const char *slot,
                              struct error *error);

size_t values_count_not_finite(const void *values, size_t count, enum dtype dtype);

/* Refuses a finite value that would be infinite in `target`. */
bool values_check_fit(const void *values, size_t count, enum dtype dtype, enum dtype target,
                      struct error *error);

bool dtype_check(enum dtype given, enum dtype of_variable, struct error *error);
bool ids_check(const int64_t *ids, size_t count, uint64_t rows, struct error *error);

/* For what only a keyed variable can do, and for a selection of one's rows. */
bool keyed_check(bool keyed, struct error *error);
bool keys_check(bool has_ids_alone, struct error *error);

bool range_check(uint64_t begin, uint64_t end, uint64_t rows, struct error *error);

/* What a variable asks of a push, as in paramd.proto. */
struct push_rules {
    bool whole_table, dense_only, no_lr, positive_lr;
    bool whole_tensor; /* it needs all rows at once: the protocol's `unsplit` */
};

/* To or from the protocol's message: the members that have one name in both. */
#define PUSH_RULES_COPY(to, from)                                                    \
    ((to)->whole_table = (from)->whole_table, (to)->dense_only = (from)->dense_only, \
     (to)->no_lr = (from)->no_lr, (to)->positive_lr = (from)->positive_lr)

/* `lr` is NULL unless the push has its own. */
bool push_check(struct push_rules rules, bool has_ids, const double *lr, struct error *error);
bool decay_check(double decay, struct error *error);

#endif
