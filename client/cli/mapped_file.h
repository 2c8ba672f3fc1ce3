/* A file of arrays that is open for reading. It is mapped, so it may be larger than memory. */
#ifndef CLI_MAPPED_FILE_H
#define CLI_MAPPED_FILE_H

#include "client/cli/npy.h"

struct mapped_file {
    const char *path;
    void *bytes;
    size_t size;
};

/* Close it whatever the result. */
bool mapped_file_open(struct mapped_file *file, const char *path, struct error *error);
void mapped_file_close(struct mapped_file *file);

/* npy_convert of an array within the file, without keeping what it read resident. */
bool mapped_file_read(const struct mapped_file *file, const struct npy_array *array, size_t first,
                      size_t count, enum paramd_dtype dtype, void *out, struct error *error);

/* `whose` names the wanted shape in the error. */
bool array_check_shape(const struct npy_array *array, const int64_t *shape, size_t rank,
                       const char *whose, struct error *error);

#endif
