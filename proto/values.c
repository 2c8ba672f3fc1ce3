#include "proto/values.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *dtype_name(enum dtype dtype)
{
    static const char *const names[DTYPE_COUNT] = {"float32", "float64"};
    return (unsigned)dtype < DTYPE_COUNT ? names[dtype] : "an unknown dtype";
}

/*
 * Each bound is a power of two, so it is a test of the exponent: adding the exponent's distance
 * from the top carries into the sign bit. Integer lanes make that fast on any processor, and two
 * float32 values share a lane since neither sum can spill into the other.
 */
typedef uint64_t lanes __attribute__((vector_size(16)));

bool values_within(const void *values, size_t count, enum dtype dtype, enum value_bound bound)
{
    static const uint64_t refused_exponent[DTYPE_COUNT][3] = {
        [DTYPE_F32] = {127 + 128, 127 + 64, 127 + 32},
        [DTYPE_F64] = {1023 + 1024, 1023 + 512, 1023 + 480},
    };
    uint64_t signs = UINT64_C(1) << 63;
    uint64_t distance = signs - (refused_exponent[dtype][bound] << (dtype == DTYPE_F32 ? 55 : 52));
    if (dtype == DTYPE_F32) {
        signs |= signs >> 32;
        distance |= distance >> 32;
    }

    const char *bytes = values;
    size_t size = count * dtype_size(dtype);
    size_t done = 0;
    lanes carries = {0};
#pragma GCC unroll 4
    for (; done + sizeof(lanes) <= size; done += sizeof(lanes)) {
        lanes bits;
        memcpy(&bits, bytes + done, sizeof bits);
        carries |= (bits & ~signs) + distance;
    }
    if (done < size) {
        lanes bits = {0};
        memcpy(&bits, bytes + done, size - done);
        carries |= (bits & ~signs) + distance;
    }
    return !((carries[0] | carries[1]) & signs);
}

bool values_check(const void *values, size_t count, enum dtype dtype, enum value_bound bound,
                  struct error *error)
{
    if (values_within(values, count, dtype, bound))
        return true;
    size_t at = 0;
    const char *bytes = values;
    while (at + 1 < count && values_within(bytes + at * dtype_size(dtype), 1, dtype, bound))
        at++;
    double value =
        dtype == DTYPE_F32 ? ((const loose_f32 *)values)[at] : ((const loose_f64 *)values)[at];
    const char *what = bound == BOUND_FINITE ? "value" : "gradient";
    if (isfinite(value))
        return fail(error, ERROR_INVALID, "the %s at offset %zu is %g, whose square overflows %s",
                    what, at, value, dtype_name(dtype));
    return fail(error, ERROR_INVALID, "the %s at offset %zu is %s", what, at,
                isnan(value) ? "NaN" : "infinite");
}

bool dtype_check(enum dtype given, enum dtype wanted, struct error *error)
{
    return given == wanted || fail(error, ERROR_INVALID, "the data's dtype is %s, but must be %s",
                                   dtype_name(given), dtype_name(wanted));
}

bool ids_check(const int64_t *ids, size_t count, uint64_t rows, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if ((uint64_t)ids[i] >= rows)
            return fail(error, ERROR_INVALID,
                        "id %" PRId64 " at offset %zu is outside its %" PRIu64 " rows", ids[i], i,
                        rows);
    return true;
}

bool range_check(uint64_t begin, uint64_t end, uint64_t rows, struct error *error)
{
    return (begin <= end && end <= rows) ||
           fail(error, ERROR_INVALID,
                "the range [%" PRId64 ", %" PRId64 ") is outside its %" PRIu64 " rows",
                (int64_t)begin, (int64_t)end, rows);
}

bool lr_check(double lr, struct error *error)
{
    return (lr >= 0 && lr <= FLT_MAX) ||
           fail(error, ERROR_INVALID, "lr must be a finite number of at least 0, not %g", lr);
}

bool decay_check(double decay, struct error *error)
{
    return (decay >= 0 && decay <= 1) ||
           fail(error, ERROR_INVALID, "decay must be from 0 to 1, not %g", decay);
}
