#include "client/files/replacement.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/files/task.h"
#include "common/random_id.h"

/* It lies beside the target, since a rename cannot cross file systems. */
static bool create_temporary(struct replacement *file, struct error *error)
{
    const char *slash = strrchr(file->target, '/');
    char *path;
    if (asprintf(&path, "%.*s.paramd-%016" PRIx64, slash ? (int)(slash + 1 - file->target) : 0,
                 file->target, random_id()) < 0)
        return fail_no_memory(error);
    file->stream = fopen(path, "wxe");
    if (!file->stream) {
        (void)fail_file(error, "write", file->path);
        free(path);
        return false;
    }
    file->temporary = path;
    return true;
}

bool replacement_open(struct replacement *file, const char *path, struct error *error)
{
    *file = (struct replacement){.path = path};
    struct stat old;
    if (stat(path, &old) != 0) {
        if (errno != ENOENT)
            return fail_file(error, "write", path);
        file->target = strdup(path);
        return file->target ? create_temporary(file, error) : fail_no_memory(error);
    }
    if (!S_ISREG(old.st_mode))
        return fail(error, ERROR_FILE, "cannot write %s: it is not a regular file", path);
    file->target = realpath(path, NULL);
    if (!file->target || access(path, W_OK) != 0)
        return fail_file(error, "write", path);
    return create_temporary(file, error) &&
           (fchmod(fileno(file->stream), old.st_mode & ACCESSPERMS) == 0 ||
            fail_file(error, "write", path));
}

bool replacement_write(struct replacement *file, const void *bytes, size_t size,
                       struct error *error)
{
    return fwrite(bytes, 1, size, file->stream) == size || fail_file(error, "write", file->path);
}

bool replacement_commit(struct replacement *file, struct error *error)
{
    if (fflush(file->stream) != 0 || fsync(fileno(file->stream)) != 0 ||
        rename(file->temporary, file->target) != 0)
        return fail_file(error, "write", file->path);
    free(file->temporary);
    file->temporary = NULL;
    return true;
}

void replacement_close(struct replacement *file)
{
    if (file->stream)
        fclose(file->stream);
    if (file->temporary)
        unlink(file->temporary);
    free(file->temporary);
    free(file->target);
}
