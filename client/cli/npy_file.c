#include "client/cli/npy_file.h"

#include <stdlib.h>

#include "client/cli/failure.h"

bool npy_file_open(struct npy_file *file, const char *path, struct error *error)
{
    *file = (struct npy_file){0};
    return mapped_file_open(&file->mapped, path, error) &&
           (npy_parse(file->mapped.bytes, file->mapped.size, &file->array, error) ||
            fail_within(error, "%s", path));
}

void npy_file_close(struct npy_file *file)
{
    free(file->converted);
    mapped_file_close(&file->mapped);
}

bool npy_file_read(const struct npy_file *file, size_t first, size_t count, enum paramd_dtype dtype,
                   void *out, struct error *error)
{
    return mapped_file_read(&file->mapped, &file->array, first, count, dtype, out, error) ||
           fail_within(error, "%s", file->mapped.path);
}

bool npy_file_read_all(struct npy_file *file, enum paramd_dtype dtype, const void **values,
                       struct error *error)
{
    const struct array *array = &file->array;
    if (array->count && !array_is_native(array, dtype))
        file->converted = allocated(calloc(array->count, paramd_dtype_size(dtype)));
    *values = file->converted ? file->converted : array->data;
    return npy_file_read(file, 0, array->count, dtype, file->converted, error);
}

bool npy_file_check_shape(const struct npy_file *file, const int64_t *shape, size_t rank,
                          const char *whose, struct error *error)
{
    return array_check_shape(&file->array, shape, rank, whose, error) ||
           fail_within(error, "%s", file->mapped.path);
}
