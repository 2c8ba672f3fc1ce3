/* NumPy's .npy format, for its three floats. It works on untrusted bytes, and does no I/O. */
#ifndef CLI_NPY_H
#define CLI_NPY_H

#include "client/files/array.h"

enum { NPY_WRITTEN_HEADER_BYTES = 1024 }; /* enough for LIMIT_RANK axes of 19 digits */

/* Reads the header of a whole file, and checks that exactly the data it promises follows. */
bool npy_parse(const void *bytes, size_t size, struct array *array, struct error *error);

/* Writes the header for native values in C order, and returns its size. NumPy has no bfloat16. */
size_t npy_write_header(enum paramd_dtype dtype, const int64_t *shape, size_t rank,
                        char out[NPY_WRITTEN_HEADER_BYTES]);

#endif
