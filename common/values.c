#include "common/values.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "kernels/inline.h"

const char *dtype_name(enum dtype dtype)
{
    static const char *const names[DTYPE_COUNT] = {"float32", "float64", "float16", "bfloat16"};
    return (unsigned)dtype < DTYPE_COUNT ? names[dtype] : "an unknown dtype";
}

enum { TILE = 256 };

/* Rounds to odd, so that rounding the result to 16 bits is the same as rounding `value` to them. */
static float float_for_narrowing(double value)
{
    float near = (float)value;
    uint32_t bits;
    memcpy(&bits, &near, sizeof bits);
    if (near != value && !isnan(value) && bits % 2 == 0)
        bits += fabsf(near) < fabs(value) ? 1 : -1;
    memcpy(&near, &bits, sizeof near);
    return near;
}

/* Through float, in a tile if neither is float. */
static void convert_tile(const void *from, enum dtype from_dtype, void *to, enum dtype to_dtype,
                         size_t count)
{
    float tile[TILE];
    loose_f32 *floats = to_dtype == DTYPE_F32 ? to : tile;
    const loose_f64 *doubles = from;
    if (from_dtype == DTYPE_F32)
        floats = (void *)from;
    else if (from_dtype != DTYPE_F64)
        half_widen(dtype_half(from_dtype), from, floats, count);
    else
        for (size_t i = 0; i < count; i++)
            floats[i] = to_dtype == DTYPE_F32 ? (float)doubles[i] : float_for_narrowing(doubles[i]);
    if (dtype_half(to_dtype))
        half_narrow(dtype_half(to_dtype), floats, to, count);
    for (size_t i = 0; to_dtype == DTYPE_F64 && i < count; i++)
        ((loose_f64 *)to)[i] = floats[i];
}

void values_convert(const void *from, enum dtype from_dtype, void *to, enum dtype to_dtype,
                    size_t count)
{
    if (from_dtype == to_dtype && count)
        memcpy(to, from, count * dtype_size(to_dtype));
    else if (from_dtype == DTYPE_F32 && dtype_half(to_dtype))
        half_narrow(dtype_half(to_dtype), from, to, count);
    else if (dtype_half(from_dtype) && to_dtype == DTYPE_F32)
        half_widen(dtype_half(from_dtype), from, to, count);
    else
        for (size_t done = 0; done < count; done += TILE)
            convert_tile((const char *)from + done * dtype_size(from_dtype), from_dtype,
                         (char *)to + done * dtype_size(to_dtype), to_dtype,
                         count - done < TILE ? count - done : TILE);
}

static double value_at(const void *values, enum dtype dtype, size_t index)
{
    double value = 0;
    values_convert((const char *)values + index * dtype_size(dtype), dtype, &value, DTYPE_F64, 1);
    return value;
}

/*
 * Each bound is a power of two, so it is a test of the exponent: adding the exponent's distance
 * from the top carries into the sign bit. Integer lanes make that fast on any processor, and
 * narrower values share a lane since no sum can spill into the next.
 */
WIDE_CLONES static uint64_t carries_of(const char *bytes, size_t size, uint64_t signs,
                                       uint64_t distance)
{
    enum { WORDS = CACHE_LINE / sizeof(uint64_t) };
    typedef uint64_t loose_u64 __attribute__((aligned(1), may_alias));
    uint64_t lanes[WORDS] = {0}, last[WORDS] = {0}, carries = 0;
    for (; size >= CACHE_LINE; size -= CACHE_LINE, bytes += CACHE_LINE) {
        stream_ahead(bytes);
        UNROLLED
        for (size_t i = 0; i < WORDS; i++)
            lanes[i] |= (((const loose_u64 *)bytes)[i] & ~signs) + distance;
    }
    if (size)
        memcpy(last, bytes, size);
    for (size_t i = 0; i < WORDS; i++)
        carries |= lanes[i] | ((last[i] & ~signs) + distance);
    return carries & signs;
}

bool values_within(const void *values, size_t count, enum dtype dtype, enum value_bound bound)
{
    static const uint64_t refused_exponent[DTYPE_COUNT][4] = {
        [DTYPE_F32] = {127 + 128, 127 + 64, 127 + 32, 127 + 15},
        [DTYPE_F64] = {1023 + 1024, 1023 + 512, 1023 + 480, 1023 + 15},
        [DTYPE_F16] = {15 + 16, 15 + 16, 15 + 16, 15 + 15},
        [DTYPE_BF16] = {127 + 128, 127 + 64, 127 + 32, 127 + 15},
    };
    static const unsigned exponent_bits[DTYPE_COUNT] = {8, 11, 5, 8};
    uint64_t signs = UINT64_C(1) << 63;
    uint64_t distance = signs - (refused_exponent[dtype][bound] << (63 - exponent_bits[dtype]));
    for (size_t bits = 32; bits >= 8 * dtype_size(dtype); bits /= 2) {
        signs |= signs >> bits;
        distance |= distance >> bits;
    }

    return !carries_of(values, count * dtype_size(dtype), signs, distance);
}

bool values_check(const void *values, size_t count, enum dtype dtype, enum value_bound bound,
                  enum dtype of_variable, struct error *error)
{
    enum value_bound as_given = bound_before_widening(bound, dtype, of_variable);
    if (values_within(values, count, dtype, as_given))
        return true;
    size_t at = 0;
    const char *bytes = values;
    while (at + 1 < count && values_within(bytes + at * dtype_size(dtype), 1, dtype, as_given))
        at++;
    double value = value_at(values, dtype, at);
    const char *what = bound == BOUND_FINITE ? "value" : "gradient";
    if (isfinite(value))
        return fail(error, ERROR_INVALID, "the %s at offset %zu is %g, whose square overflows %s",
                    what, at, value, dtype_name(dtype_arithmetic(of_variable)));
    return fail(error, ERROR_INVALID, "the %s at offset %zu is %s", what, at,
                isnan(value) ? "NaN" : "infinite");
}

size_t values_count_not_finite(const void *values, size_t count, enum dtype dtype)
{
    if (values_within(values, count, dtype, BOUND_FINITE))
        return 0;
    size_t found = 0;
    for (size_t done = 0; done < count; done += TILE) {
        double wide[TILE];
        size_t length = count - done < TILE ? count - done : TILE;
        values_convert((const char *)values + done * dtype_size(dtype), dtype, wide, DTYPE_F64,
                       length);
        for (size_t i = 0; i < length; i++)
            found += !isfinite(wide[i]);
    }
    return found;
}

bool values_check_fit(const void *values, size_t count, enum dtype dtype, enum dtype target,
                      struct error *error)
{
    for (size_t done = 0; dtype != target && dtype_half(target) && done < count; done += TILE) {
        uint16_t narrow[TILE];
        size_t length = count - done < TILE ? count - done : TILE;
        values_convert((const char *)values + done * dtype_size(dtype), dtype, narrow, target,
                       length);
        if (values_within(narrow, length, target, BOUND_FINITE))
            continue;
        size_t at = 0;
        while (at + 1 < length && isfinite(value_at(narrow, target, at)))
            at++;
        return fail(error, ERROR_INVALID, "the value at offset %zu is %g, which overflows %s",
                    done + at, value_at(values, dtype, done + at), dtype_name(target));
    }
    return true;
}

bool dtype_check(enum dtype given, enum dtype of_variable, struct error *error)
{
    enum dtype wanted = dtype_arithmetic(of_variable);
    return given == wanted || dtype_half(given) ||
           fail(error, ERROR_INVALID, "the data's dtype is %s, but must be %s or a 16-bit one",
                dtype_name(given), dtype_name(wanted));
}

bool ids_check(const int64_t *ids, size_t count, uint64_t rows, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        stream_ahead(&ids[i]);
        if ((uint64_t)ids[i] >= rows)
            return fail(error, ERROR_INVALID,
                        "id %" PRId64 " at offset %zu is outside its %" PRIu64 " rows", ids[i], i,
                        rows);
    }
    return true;
}

bool keyed_check(bool keyed, struct error *error)
{
    return keyed || fail(error, ERROR_INVALID, "it is not keyed");
}

bool keys_check(bool has_ids_alone, struct error *error)
{
    return has_ids_alone ||
           fail(error, ERROR_INVALID, "it is keyed, so it takes ids, not all rows or a range");
}

bool range_check(uint64_t begin, uint64_t end, uint64_t rows, struct error *error)
{
    return (begin <= end && end <= rows) ||
           fail(error, ERROR_INVALID,
                "the range [%" PRId64 ", %" PRId64 ") is outside its %" PRIu64 " rows",
                (int64_t)begin, (int64_t)end, rows);
}

bool push_check(struct push_rules rules, bool has_ids, const double *lr, struct error *error)
{
    if (has_ids && rules.dense_only)
        return fail(error, ERROR_INVALID,
                    "its penalty or projection needs all rows, so it takes dense pushes only");
    if (lr && rules.no_lr)
        return fail(error, ERROR_INVALID, "its rule has no lr, so a push cannot carry one");
    if (lr && *lr == 0 && rules.positive_lr)
        return fail(error, ERROR_INVALID, "its rule divides by the lr, which cannot be 0");
    return !lr || (*lr >= 0 && *lr <= FLT_MAX) ||
           fail(error, ERROR_INVALID, "lr must be a finite number of at least 0, not %g", *lr);
}

bool decay_check(double decay, struct error *error)
{
    return (decay >= 0 && decay <= 1) ||
           fail(error, ERROR_INVALID, "decay must be from 0 to 1, not %g", decay);
}

/* An average also has a count of its updates for each row, which values alone do not give. */
bool slot_write_check(const char *slot, bool assigns, struct error *error)
{
    if (!assigns)
        return fail(error, ERROR_INVALID, "a slot can only be assigned");
    return strcmp(slot, "average") != 0 ||
           fail(error, ERROR_INVALID,
                "the slot 'average' follows the weights, and cannot be written");
}

bool values_check_nonnegative(const void *values, size_t count, enum dtype dtype, const char *slot,
                              struct error *error)
{
    for (size_t done = 0; done < count; done += TILE) {
        double tile[TILE];
        size_t length = count - done < TILE ? count - done : TILE;
        values_convert((const char *)values + done * dtype_size(dtype), dtype, tile, DTYPE_F64,
                       length);
        for (size_t i = 0; i < length; i++)
            if (tile[i] < 0)
                return fail(error, ERROR_INVALID,
                            "the slot '%s' holds squares, but the value at offset %zu is %g", slot,
                            done + i, tile[i]);
    }
    return true;
}
