#include "client/files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/files/task.h"

enum { RESIDENT_ELEMENTS = 1 << 21 };

static bool map(struct mapped_file *file, int fd, struct error *error)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return fail_file(error, "read", file->path);
    if (!S_ISREG(status.st_mode))
        return fail(error, ERROR_FILE, "cannot read %s: it is not a regular file", file->path);
    if (status.st_size == 0)
        return fail(error, ERROR_INVALID, "%s: it is empty", file->path);
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return fail_file(error, "read", file->path);
    file->bytes = bytes;
    file->size = (size_t)status.st_size;
    return true;
}

bool mapped_file_open(struct mapped_file *file, const char *path, struct error *error)
{
    *file = (struct mapped_file){.path = path};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* so that a FIFO does not hang */
    if (fd < 0)
        return fail_file(error, "read", path);
    bool mapped = map(file, fd, error);
    close(fd);
    return mapped;
}

void mapped_file_close(struct mapped_file *file)
{
    if (file->bytes)
        munmap(file->bytes, file->size);
}

bool mapped_file_read(const struct mapped_file *file, const struct array *array, size_t first,
                      size_t count, enum paramd_dtype dtype, void *out, struct error *error)
{
    for (size_t done = 0; done < count; done += RESIDENT_ELEMENTS) {
        size_t part = count - done < RESIDENT_ELEMENTS ? count - done : RESIDENT_ELEMENTS;
        void *to = out ? (char *)out + done * paramd_dtype_size(dtype) : NULL;
        if (!array_convert(array, first + done, part, dtype, to, error))
            return false;
        madvise(file->bytes, file->size, MADV_DONTNEED);
    }
    return true;
}
