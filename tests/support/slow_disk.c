/*
 * For LD_PRELOAD: a disk that is as slow as a test likes. Listing a directory adds a byte to the
 * file that SLOW_DISK_FILE names, if that exists, and then waits for a shared lock on it.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
int scandir(const char *path, struct dirent ***entries, int (*filter)(const struct dirent *),
            int (*compare)(const struct dirent **, const struct dirent **))
{
    const char *name = getenv("SLOW_DISK_FILE");
    int file = name ? open(name, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (file >= 0) {
        if (write(file, ".", 1) == 1)
            flock(file, LOCK_SH);
        close(file);
    }
    return scandirat(AT_FDCWD, path, entries, filter, compare);
}
