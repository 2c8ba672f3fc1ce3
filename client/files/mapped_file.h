/* A file of arrays that is open for reading. It is mapped, so it may be larger than memory. */
#ifndef FILES_MAPPED_FILE_H
#define FILES_MAPPED_FILE_H

#include "client/files/array.h"

struct mapped_file {
    const char *path;
    void *bytes;
    size_t size;
};

/* Close it whatever the result. */
bool mapped_file_open(struct mapped_file *file, const char *path, struct error *error);
void mapped_file_close(struct mapped_file *file);

/* array_convert of an array within the file, without keeping what it read resident. */
bool mapped_file_read(const struct mapped_file *file, const struct array *array, size_t first,
                      size_t count, enum paramd_dtype dtype, void *out, struct error *error);

#endif
