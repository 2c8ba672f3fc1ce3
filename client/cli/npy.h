/* NumPy's .npy format, for its three floats. It works on untrusted bytes, and does no I/O. */
#ifndef CLI_NPY_H
#define CLI_NPY_H

#include <paramd.h>

#include "common/error.h"
#include "common/limits.h"

enum { NPY_WRITTEN_HEADER_BYTES = 1024 }; /* enough for LIMIT_RANK axes of 19 digits */

struct npy_array {
    enum paramd_dtype dtype;
    bool big_endian;
    bool fortran_order;
    size_t rank;
    int64_t shape[LIMIT_RANK];
    size_t count;              /* of elements */
    const unsigned char *data; /* within the parsed bytes */
};

/* Reads the header of a whole file, and checks that exactly the data it promises follows. */
bool npy_parse(const void *bytes, size_t size, struct npy_array *array, struct error *error);

/*
 * Converts `count` elements from `first` on, counted in C order, to native values of `dtype`.
 * Fails at one that is not finite there. With `out` NULL it only checks.
 */
bool npy_convert(const struct npy_array *array, size_t first, size_t count, enum paramd_dtype dtype,
                 void *out, struct error *error);

/* Whether `data` already is what npy_convert would make of it. */
bool npy_is_native(const struct npy_array *array, enum paramd_dtype dtype);

/* Writes the header for native values in C order, and returns its size. NumPy has no bfloat16. */
size_t npy_write_header(enum paramd_dtype dtype, const int64_t *shape, size_t rank,
                        char out[NPY_WRITTEN_HEADER_BYTES]);

#endif
