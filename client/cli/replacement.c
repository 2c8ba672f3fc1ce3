#include "client/cli/replacement.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/failure.h"
#include "client/cli/interruption.h"
#include "common/random_id.h"

/* Static, so that a signal on any thread can remove it at any time. */
static char temporary_path[PATH_MAX + 32];

static void discard_and_die(int number)
{
    unlink(temporary_path);
    signal(number, SIG_DFL);
    raise(number);
}

/* It lies beside the target, since a rename cannot cross file systems. */
static bool create_temporary(struct replacement *file, struct error *error)
{
    const char *slash = strrchr(file->target, '/');
    snprintf(temporary_path, sizeof temporary_path, "%.*s.paramctl-%016" PRIx64,
             slash ? (int)(slash + 1 - file->target) : 0, file->target, random_id());
    interruption_handle(discard_and_die);
    file->stream = fopen(temporary_path, "wx");
    if (!file->stream)
        return fail_file(error, "write", file->path);
    file->temporary = temporary_path;
    return true;
}

bool replacement_open(struct replacement *file, const char *path, struct error *error)
{
    *file = (struct replacement){.path = path};
    struct stat old;
    if (stat(path, &old) != 0) {
        if (errno != ENOENT)
            return fail_file(error, "write", path);
        file->target = allocated(strdup(path));
        return create_temporary(file, error);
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
    file->temporary = NULL;
    return true;
}

void replacement_close(struct replacement *file)
{
    if (file->stream)
        fclose(file->stream);
    if (file->temporary)
        unlink(file->temporary);
    free(file->target);
}
