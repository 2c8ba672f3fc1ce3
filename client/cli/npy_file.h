/* A .npy file that is open for reading. It is mapped, so it may be larger than memory. */
#ifndef CLI_NPY_FILE_H
#define CLI_NPY_FILE_H

#include "client/cli/npy.h"
#include "client/files/mapped_file.h"

struct npy_file {
    struct mapped_file mapped;
    struct array array;
    void *converted; /* by npy_file_read_all */
};

/* Close it whatever the result. */
bool npy_file_open(struct npy_file *file, const char *path, struct error *error);
void npy_file_close(struct npy_file *file);

/* mapped_file_read, of its array. */
bool npy_file_read(const struct npy_file *file, size_t first, size_t count, enum paramd_dtype dtype,
                   void *out, struct error *error);

/* Once for a file. The values last until it is closed, and are a copy only if they must be. */
bool npy_file_read_all(struct npy_file *file, enum paramd_dtype dtype, const void **values,
                       struct error *error);

/* array_check_shape, of its array. */
bool npy_file_check_shape(const struct npy_file *file, const int64_t *shape, size_t rank,
                          const char *whose, struct error *error);

#endif
