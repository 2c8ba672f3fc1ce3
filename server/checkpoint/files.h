/* All that checkpoints do to the file system. Each failure names its path and its cause. */
#ifndef CHECKPOINT_FILES_H
#define CHECKPOINT_FILES_H

#include <limits.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/arena.h"
#include "common/error.h"

/* Tests replace these, to fail the Nth call or to lose what was not synced. */
extern struct file_calls {
    int (*open)(const char *path, int flags, mode_t mode);
    ssize_t (*pread)(int fd, void *to, size_t bytes, off_t offset);
    ssize_t (*pwrite)(int fd, const void *from, size_t bytes, off_t offset);
    int (*fsync)(int fd);
    int (*close)(int fd);
    int (*rename)(const char *from, const char *to);
    int (*unlink)(const char *path);
    int (*mkdir)(const char *path, mode_t mode);
    int (*rmdir)(const char *path);
    int (*link)(const char *from, const char *to);
} file_calls;

/* Limits on the data directory and on names see to it that every path fits. */
struct path {
    char text[PATH_MAX];
};

struct path path_join(const char *directory, const char *name);

struct file {
    int fd;
    char *path;
    uint64_t bytes; /* when it was opened */
};

/* ERROR_NOT_FOUND if it is not there. */
bool file_open(const char *path, struct file *file, struct error *error);
bool file_create(const char *path, struct file *file, struct error *error);
bool file_read(const struct file *file, void *to, size_t bytes, uint64_t offset,
               struct error *error);
bool file_write(const struct file *file, const void *from, size_t bytes, uint64_t offset,
                struct error *error);
bool file_sync(const struct file *file, struct error *error);
void file_close(struct file *file);

/* From malloc, with a NUL after it. */
char *file_read_whole(const char *path, size_t most_bytes, size_t *bytes, struct error *error);

/* Durably, and all at once. Those who may do so at the same time each have their own `writer`. */
bool file_replace(const char *directory, const char *name, unsigned writer, const void *text,
                  size_t bytes, struct error *error);

/* Durably, over whatever has the new name. */
bool file_rename(const char *directory, const char *name, const char *new_name,
                 struct error *error);

/* Unless the other directory has that name already. */
bool file_link(const char *directory, const char *other, const char *name, struct error *error);

/* The new path must not exist. */
bool file_link_as(const char *path, const char *new_path, struct error *error);

/* What tells a file from one that has replaced it, and from itself once it is written to. */
struct file_identity {
    uint64_t inode, bytes;
    int64_t modified_ns;
};

/* All zeros, which no file is, if that cannot be known. */
struct file_identity file_identify(const char *path);
bool file_is_still(const char *path, struct file_identity identity);

/* Removes what a crash during file_replace has left. */
bool file_abandon_replacing(const char *directory, const char *name, unsigned writer,
                            struct error *error);

/* One that is not there counts as removed. */
bool file_remove(const char *directory, const char *name, struct error *error);

/* Durably, with its parents, unless it exists. */
bool directory_make(const char *path, struct error *error);
bool directory_sync(const char *path, struct error *error);
void directory_remove_if_empty(const char *path);

struct names {
    const char **names;
    size_t count;
};

/* Without the hidden ones. A directory that is not there has none. */
bool directory_list(const char *path, struct arena *arena, struct names *out, struct error *error);

#endif
