#include "client/files/array.h"

#include <math.h>
#include <string.h>

#include "client/files/phrase.h"
#include "common/values.h"

enum { CHUNK_ELEMENTS = 1024 };

/* Where the element that is at `position` in C order is in Fortran order. */
static size_t fortran_position(const struct array *array, size_t position)
{
    size_t result = 0;
    for (size_t axis = array->rank; axis--;) {
        size_t length = (size_t)array->shape[axis];
        result = result * length + position % length;
        position /= length;
    }
    return result;
}

static void swap_bytes(unsigned char *element, size_t size)
{
    for (size_t low = 0, high = size - 1; low < high; low++, high--) {
        unsigned char byte = element[low];
        element[low] = element[high];
        element[high] = byte;
    }
}

/* Copies elements in C order and native byte order, and keeps their dtype. */
static void gather(const struct array *array, size_t first, size_t count, void *out)
{
    unsigned char *to = out;
    size_t size = paramd_dtype_size(array->dtype);
    if (array->fortran_order)
        for (size_t i = 0; i < count; i++)
            memcpy(to + i * size, array->data + fortran_position(array, first + i) * size, size);
    else
        memcpy(to, array->data + first * size, count * size);
    for (size_t i = 0; array->big_endian && i < count; i++)
        swap_bytes(to + i * size, size);
}

static bool refuse_element(const struct array *array, size_t position, enum paramd_dtype dtype,
                           struct error *error)
{
    error_set(error, ERROR_INVALID, "element [");
    size_t stride = array->count;
    for (size_t axis = 0; axis < array->rank; axis++) {
        size_t length = (size_t)array->shape[axis];
        stride /= length;
        error_append(error, "%s%zu", axis ? ", " : "", position / stride % length);
    }
    double stored, value;
    gather(array, position, 1, &stored);
    paramd_convert(&stored, array->dtype, &value, PARAMD_FLOAT64, 1);
    if (isfinite(value))
        error_append(error, "] is %g, which overflows %s", value, dtype_name((enum dtype)dtype));
    else
        error_append(error, "] is %s; values must be finite", isnan(value) ? "NaN" : "infinite");
    return false;
}

/* Checking the rounded values shows an overflow too. */
static bool convert_chunk(const struct array *array, size_t first, size_t count,
                          enum paramd_dtype dtype, void *out, struct error *error)
{
    double stored[CHUNK_ELEMENTS];
    gather(array, first, count, stored);
    paramd_convert(stored, array->dtype, out, dtype, count);
    if (values_within(out, count, (enum dtype)dtype, BOUND_FINITE))
        return true;
    size_t size = paramd_dtype_size(dtype), at = 0;
    while (values_within((char *)out + at * size, 1, (enum dtype)dtype, BOUND_FINITE))
        at++;
    return refuse_element(array, first + at, dtype, error);
}

bool array_convert(const struct array *array, size_t first, size_t count, enum paramd_dtype dtype,
                   void *out, struct error *error)
{
    double discarded[CHUNK_ELEMENTS];
    for (size_t done = 0; done < count; done += CHUNK_ELEMENTS) {
        size_t part = count - done < CHUNK_ELEMENTS ? count - done : CHUNK_ELEMENTS;
        void *to = out ? (char *)out + done * paramd_dtype_size(dtype) : (char *)discarded;
        if (!convert_chunk(array, first + done, part, dtype, to, error))
            return false;
    }
    return true;
}

bool array_is_native(const struct array *array, enum paramd_dtype dtype)
{
    return array->dtype == dtype && !array->big_endian && !array->fortran_order &&
           (uintptr_t)array->data % paramd_dtype_size(dtype) == 0;
}

bool array_check_shape(const struct array *array, const int64_t *shape, size_t rank,
                       const char *whose, struct error *error)
{
    if (array->rank == rank && (!rank || memcmp(array->shape, shape, rank * sizeof *shape) == 0))
        return true;
    return fail(error, ERROR_INVALID, "its shape is %s, but %s is %s",
                format_shape(array->shape, array->rank).text, whose,
                format_shape(shape, rank).text);
}
