#include "server/checkpoint/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { WRITE_BEHIND_FROM_BYTES = 64 << 10 };

static int open_with_mode(const char *path, int flags, mode_t mode)
{
    return open(path, flags, mode);
}

struct file_calls file_calls = {open_with_mode, pread,  pwrite, fsync, close,
                                rename,         unlink, mkdir,  rmdir, link};

static bool fail_to(const char *verb, const char *path, struct error *error)
{
    int cause = errno;
    enum error_code code = cause == ENOENT || cause == ENOTDIR ? ERROR_NOT_FOUND
                           : cause == ENOSPC || cause == EDQUOT || cause == EFBIG || cause == ENOMEM
                               ? ERROR_EXHAUSTED
                               : ERROR_UNAVAILABLE;
    return fail(error, code, "cannot %s %s: %s", verb, path, strerror(cause));
}

struct path path_join(const char *directory, const char *name)
{
    struct path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", directory, name) >= PATH_MAX)
        abort();
    return path;
}

/* Not blocking, in case it is a pipe. */
static bool open_as(const char *path, int flags, struct file *file, struct error *error)
{
    *file = (struct file){file_calls.open(path, flags | O_CLOEXEC | O_NONBLOCK, 0666)};
    struct stat facts;
    if (file->fd < 0 || fstat(file->fd, &facts) != 0 || !(file->path = strdup(path))) {
        fail_to(flags & O_CREAT ? "create" : "open", path, error);
        if (file->fd >= 0)
            file_calls.close(file->fd);
        return false;
    }
    file->bytes = (uint64_t)facts.st_size;
    return true;
}

bool file_open(const char *path, struct file *file, struct error *error)
{
    if (!open_as(path, O_RDONLY, file, error))
        return false;
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    return true;
}

bool file_create(const char *path, struct file *file, struct error *error)
{
    return open_as(path, O_WRONLY | O_CREAT | O_TRUNC, file, error);
}

bool file_read(const struct file *file, void *to, size_t bytes, uint64_t offset,
               struct error *error)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got =
            file_calls.pread(file->fd, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (got < 0)
            return fail_to("read", file->path, error);
        if (got == 0)
            return fail(error, ERROR_DAMAGED, "%s is cut short", file->path);
        done += (size_t)got;
    }
    return true;
}

bool file_write(const struct file *file, const void *from, size_t bytes, uint64_t offset,
                struct error *error)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t put = file_calls.pwrite(file->fd, (const char *)from + done, bytes - done,
                                        (off_t)(offset + done));
        if (put < 0)
            return fail_to("write", file->path, error);
        done += (size_t)put;
    }
    /* Only advice: the disk then works while the next rows are copied, and not all at the end. */
    if (bytes >= WRITE_BEHIND_FROM_BYTES)
        sync_file_range(file->fd, (off_t)offset, (off_t)bytes, SYNC_FILE_RANGE_WRITE);
    return true;
}

bool file_sync(const struct file *file, struct error *error)
{
    return file_calls.fsync(file->fd) == 0 || fail_to("sync", file->path, error);
}

void file_close(struct file *file)
{
    if (file->path)
        file_calls.close(file->fd);
    free(file->path);
    file->path = NULL;
}

char *file_read_whole(const char *path, size_t most_bytes, size_t *bytes, struct error *error)
{
    struct file file;
    if (!file_open(path, &file, error))
        return NULL;
    *bytes = file.bytes;
    char *text = NULL;
    bool ok = (file.bytes <= most_bytes ||
               fail(error, ERROR_DAMAGED, "%s has over %zu bytes", path, most_bytes)) &&
              ((text = calloc(file.bytes + 1, 1)) || fail_no_memory(error)) &&
              file_read(&file, text, file.bytes, 0, error);
    file_close(&file);
    if (ok)
        return text;
    free(text);
    return NULL;
}

static struct path temporary_for(const char *directory, const char *name, unsigned writer)
{
    char hidden[NAME_MAX + 1];
    snprintf(hidden, sizeof hidden, ".%s.%u", name, writer);
    return path_join(directory, hidden);
}

bool file_replace(const char *directory, const char *name, unsigned writer, const void *text,
                  size_t bytes, struct error *error)
{
    struct path temporary = temporary_for(directory, name, writer);
    struct path final = path_join(directory, name);
    struct file file;
    if (!file_create(temporary.text, &file, error))
        return false;
    bool ok = file_write(&file, text, bytes, 0, error) && file_sync(&file, error) &&
              (file_calls.rename(temporary.text, final.text) == 0 ||
               fail_to("replace", final.text, error));
    file_close(&file);
    if (!ok)
        file_calls.unlink(temporary.text);
    return ok && directory_sync(directory, error);
}

bool file_rename(const char *directory, const char *name, const char *new_name, struct error *error)
{
    struct path final = path_join(directory, new_name);
    return (file_calls.rename(path_join(directory, name).text, final.text) == 0 ||
            fail_to("replace", final.text, error)) &&
           directory_sync(directory, error);
}

bool file_link(const char *directory, const char *other, const char *name, struct error *error)
{
    struct path path = path_join(other, name);
    return file_calls.link(path_join(directory, name).text, path.text) == 0 || errno == EEXIST ||
           fail_to("link", path.text, error);
}

bool file_link_as(const char *path, const char *new_path, struct error *error)
{
    return file_calls.link(path, new_path) == 0 || fail_to("make a link to", path, error);
}

struct file_identity file_identify(const char *path)
{
    struct stat facts;
    if (lstat(path, &facts) != 0)
        return (struct file_identity){0};
    return (struct file_identity){facts.st_ino, (uint64_t)facts.st_size,
                                  facts.st_mtim.tv_sec * INT64_C(1000000000) +
                                      facts.st_mtim.tv_nsec};
}

bool file_is_still(const char *path, struct file_identity identity)
{
    struct file_identity now = file_identify(path);
    return now.bytes && now.bytes == identity.bytes && now.inode == identity.inode &&
           now.modified_ns == identity.modified_ns;
}

static bool remove_path(const char *path, struct error *error)
{
    return file_calls.unlink(path) == 0 || errno == ENOENT || fail_to("remove", path, error);
}

bool file_abandon_replacing(const char *directory, const char *name, unsigned writer,
                            struct error *error)
{
    return remove_path(temporary_for(directory, name, writer).text, error);
}

bool file_remove(const char *directory, const char *name, struct error *error)
{
    return remove_path(path_join(directory, name).text, error);
}

bool directory_sync(const char *path, struct error *error)
{
    struct file directory;
    if (!open_as(path, O_RDONLY | O_DIRECTORY, &directory, error))
        return false;
    bool ok = file_sync(&directory, error);
    file_close(&directory);
    return ok;
}

/* Its parent is synced even if it exists, since whoever made it may not have got that far. */
// NOLINTNEXTLINE(misc-no-recursion): once for each missing parent
bool directory_make(const char *path, struct error *error)
{
    struct path copy;
    snprintf(copy.text, sizeof copy.text, "%s", path);
    const char *parent = dirname(copy.text);
    if (access(parent, F_OK) != 0 && errno == ENOENT && !directory_make(parent, error))
        return false;
    return (file_calls.mkdir(path, 0777) == 0 || errno == EEXIST ||
            fail_to("create", path, error)) &&
           directory_sync(parent, error);
}

void directory_remove_if_empty(const char *path)
{
    file_calls.rmdir(path);
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

bool directory_list(const char *path, struct arena *arena, struct names *out, struct error *error)
{
    struct dirent **entries;
    int count = scandir(path, &entries, is_visible, alphasort);
    *out = (struct names){0};
    if (count < 0)
        return errno == ENOENT || errno == ENOTDIR || fail_to("list", path, error);
    *out = (struct names){arena_array(arena, (size_t)count, sizeof *out->names), (size_t)count};
    bool ok = out->names;
    for (int i = 0; i < count; i++) {
        ok = ok && (out->names[i] = arena_string(arena, entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return ok || fail_no_memory(error);
}
