#include "tests/bench/plain_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/bench/inputs.h"
#include "tests/support/process.h"

static float buffer[(1 << 20) / sizeof(float)];

double plain_write(const char *directory, uint64_t bytes)
{
    fill_gradient(buffer, sizeof buffer / sizeof *buffer);
    int parent = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    double start = clock_now();
    int fd = openat(parent, "plain", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    for (uint64_t left = bytes; left;) {
        ssize_t put = write(fd, buffer, left < sizeof buffer ? left : sizeof buffer);
        if (put <= 0)
            die("cannot write in %s", directory);
        left -= (uint64_t)put;
    }
    if (fsync(fd) != 0 || close(fd) != 0)
        die("cannot sync in %s", directory);
    double seconds = clock_now() - start;
    /* Synced, so that freeing its blocks is not charged to whatever is timed next. */
    if (unlinkat(parent, "plain", 0) != 0 || fsync(parent) != 0 || close(parent) != 0)
        die("cannot remove a file in %s", directory);
    return seconds;
}

static void for_each_file(const char *directory, bool (*act)(int fd))
{
    DIR *files = opendir(directory);
    if (!files)
        die("cannot list %s", directory);
    for (const struct dirent *entry; (entry = readdir(files));) {
        if (entry->d_name[0] == '.')
            continue;
        int fd = openat(dirfd(files), entry->d_name, O_RDONLY | O_CLOEXEC);
        if (fd < 0 || !act(fd))
            die("cannot use %s/%s", directory, entry->d_name);
        close(fd);
    }
    closedir(files);
}

static bool read_through(int fd)
{
    posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    ssize_t got;
    while ((got = read(fd, buffer, sizeof buffer)) > 0) {
    }
    return got == 0;
}

double plain_read(const char *directory)
{
    double start = clock_now();
    for_each_file(directory, read_through);
    return clock_now() - start;
}

static bool evict(int fd)
{
    return posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0;
}

void plain_evict(const char *directory)
{
    for_each_file(directory, evict);
}
