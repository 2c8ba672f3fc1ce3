#include "tests/unit/faulty_disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/checkpoint/files.h"
#include "tests/support/process.h"
#include "tests/support/scratch.h"
#include "tests/support/suite.h"

enum { MAX_ENTRIES = 256, MAX_DESCRIPTORS = 256, MAX_FILE_BYTES = 16 << 10 };

struct contents {
    char *bytes;
    size_t count;
};

/* A file or a directory, apart from its names. */
struct node {
    const char *directory; /* its path, if it is one */
    struct contents written, synced;
};

/* A name, and what it stands for now and on the disk. Either may be nothing. */
struct entry {
    const char *path;
    struct node *live, *durable;
};

static struct {
    struct arena arena;
    struct entry entries[MAX_ENTRIES]; /* the root first, and parents before their children */
    size_t entry_count;
    struct node *open[MAX_DESCRIPTORS];

    enum fault fault;
    uint64_t countdown;
    bool met;
} disk;

static struct entry *entry_at(const char *path)
{
    for (size_t i = 0; i < disk.entry_count; i++)
        if (strcmp(disk.entries[i].path, path) == 0)
            return &disk.entries[i];
    if (disk.entry_count == MAX_ENTRIES)
        die("the faulty disk has too many names");
    disk.entries[disk.entry_count] = (struct entry){arena_string(&disk.arena, path)};
    return &disk.entries[disk.entry_count++];
}

static void add_node(struct entry *entry, bool directory)
{
    struct node node = {directory ? entry->path : NULL};
    entry->live = arena_copy(&disk.arena, &node, 1, sizeof node);
}

enum effect { READS, CHANGES, NEITHER };

static bool fails(enum effect effect)
{
    bool counts = disk.fault == FAULT_ONE_CALL ||
                  (disk.fault == FAULT_ONE_READ && effect == READS) ||
                  (disk.fault == FAULT_POWER && (effect == CHANGES || disk.met));
    if (!counts)
        return false;
    if (disk.countdown) {
        disk.countdown--;
        return false;
    }
    if (disk.fault != FAULT_POWER)
        disk.fault = FAULT_NONE;
    errno = EIO;
    return disk.met = true;
}

static int faulty_open(const char *path, int flags, mode_t mode)
{
    int fd = fails(flags & O_CREAT ? CHANGES : NEITHER) ? -1 : open(path, flags, mode);
    if (fd < 0)
        return -1;
    if (fd >= MAX_DESCRIPTORS)
        die("descriptors are leaking");
    struct entry *entry = entry_at(path);
    if (flags & O_CREAT && !entry->live)
        add_node(entry, false);
    if (flags & O_TRUNC)
        entry->live->written.count = 0;
    disk.open[fd] = entry->live;
    return fd;
}

static ssize_t faulty_pread(int fd, void *to, size_t bytes, off_t offset)
{
    return fails(READS) ? -1 : pread(fd, to, bytes, offset);
}

static void record_write(struct contents *written, const void *from, size_t bytes, size_t offset)
{
    if (offset + bytes > MAX_FILE_BYTES)
        die("a file is too large for the faulty disk");
    if (!written->bytes)
        written->bytes = arena_array(&disk.arena, MAX_FILE_BYTES, 1);
    if (offset > written->count)
        memset(written->bytes + written->count, 0, offset - written->count);
    memcpy(written->bytes + offset, from, bytes);
    if (offset + bytes > written->count)
        written->count = offset + bytes;
}

static ssize_t faulty_pwrite(int fd, const void *from, size_t bytes, off_t offset)
{
    if (fails(CHANGES))
        return -1;
    if (disk.fault == FAULT_FULL && !disk.countdown) {
        disk.met = true;
        errno = ENOSPC;
        return -1;
    }
    if (disk.fault == FAULT_FULL) {
        bytes = bytes < disk.countdown ? bytes : disk.countdown;
        disk.countdown -= bytes;
    }
    record_write(&disk.open[fd]->written, from, bytes, (size_t)offset);
    return pwrite(fd, from, bytes, offset);
}

static bool is_in(const char *directory, const char *path)
{
    size_t length = (size_t)(strrchr(path, '/') - path);
    return strlen(directory) == length && strncmp(directory, path, length) == 0;
}

static int faulty_fsync(int fd)
{
    if (fails(CHANGES))
        return -1;
    struct node *node = disk.open[fd];
    if (node->written.count)
        node->synced.bytes = arena_copy(&disk.arena, node->written.bytes, node->written.count, 1);
    node->synced.count = node->written.count;
    for (size_t i = 0; node->directory && i < disk.entry_count; i++)
        if (is_in(node->directory, disk.entries[i].path))
            disk.entries[i].durable = disk.entries[i].live;
    return 0;
}

/* As on Linux, the descriptor is gone even if it fails. */
static int faulty_close(int fd)
{
    int result = close(fd);
    return fails(NEITHER) ? -1 : result;
}

static int faulty_rename(const char *from, const char *to)
{
    if (fails(CHANGES) || rename(from, to) != 0)
        return -1;
    entry_at(to)->live = entry_at(from)->live;
    entry_at(from)->live = NULL;
    return 0;
}

static int faulty_link(const char *from, const char *to)
{
    if (fails(CHANGES) || link(from, to) != 0)
        return -1;
    entry_at(to)->live = entry_at(from)->live;
    return 0;
}

static int remove_with(int (*call)(const char *), const char *path)
{
    if (fails(CHANGES) || call(path) != 0)
        return -1;
    entry_at(path)->live = NULL;
    return 0;
}

static int faulty_unlink(const char *path)
{
    return remove_with(unlink, path);
}

static int faulty_rmdir(const char *path)
{
    return remove_with(rmdir, path);
}

static int faulty_mkdir(const char *path, mode_t mode)
{
    if (fails(CHANGES) || mkdir(path, mode) != 0)
        return -1;
    add_node(entry_at(path), true);
    return 0;
}

void disk_attach(const char *root)
{
    arena_free(&disk.arena);
    memset(&disk, 0, sizeof disk);
    add_node(entry_at(root), true);
    file_calls =
        (struct file_calls){faulty_open,   faulty_pread,  faulty_pwrite, faulty_fsync, faulty_close,
                            faulty_rename, faulty_unlink, faulty_mkdir,  faulty_rmdir, faulty_link};
}

void disk_plan(enum fault fault, uint64_t n)
{
    disk.fault = fault;
    disk.countdown = n;
    disk.met = false;
}

bool disk_mend(void)
{
    disk.fault = FAULT_NONE;
    return disk.met;
}

/* False if its directory is lost. */
static bool recreate(const char *path, struct node *node)
{
    if (node->directory)
        return mkdir(path, 0777) == 0;
    node->written.count = 0;
    if (node->synced.count)
        record_write(&node->written, node->synced.bytes, node->synced.count, 0);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd >= 0 && (write(fd, node->synced.bytes, node->synced.count) < 0 || close(fd) != 0))
        die("cannot write %s", path);
    return fd >= 0;
}

void disk_lose_unsynced(enum survivors survivors, uint64_t seed)
{
    scratch_empty(disk.entries[0].path);
    for (struct entry *entry = disk.entries + 1; entry < disk.entries + disk.entry_count; entry++) {
        bool survives =
            survivors == SURVIVE_ALL || (survivors == SURVIVE_SOME && random_bits(&seed) & 1);
        struct node *node = survives ? entry->live : entry->durable;
        entry->live = entry->durable = node && recreate(entry->path, node) ? node : NULL;
    }
}
