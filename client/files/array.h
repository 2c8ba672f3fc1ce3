/* An array of floats as a file stores it, in untrusted bytes. */
#ifndef FILES_ARRAY_H
#define FILES_ARRAY_H

#include <paramd.h>

#include "common/error.h"
#include "common/limits.h"

struct array {
    enum paramd_dtype dtype;
    bool big_endian;
    bool fortran_order;
    size_t rank;
    int64_t shape[LIMIT_RANK];
    size_t count;              /* of elements */
    const unsigned char *data; /* within the parsed bytes */
};

/*
 * Converts `count` elements from `first` on, counted in C order, to native values of `dtype`.
 * Fails at one that is not finite there. With `out` NULL it only checks.
 */
bool array_convert(const struct array *array, size_t first, size_t count, enum paramd_dtype dtype,
                   void *out, struct error *error);

/* Whether `data` already is what array_convert would make of it. */
bool array_is_native(const struct array *array, enum paramd_dtype dtype);

/* `whose` names the wanted shape in the error. */
bool array_check_shape(const struct array *array, const int64_t *shape, size_t rank,
                       const char *whose, struct error *error);

#endif
