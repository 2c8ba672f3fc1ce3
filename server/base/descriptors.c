/*
 * gRPC stops listening for good when accept4 fails, and has no hook there. So this program has its
 * own accept4, which the linker gives gRPC in place of libc's.
 */
#include "server/base/descriptors.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/limits.h"
#include "server/base/log.h"

/* A restore opens a file of each shard, and a timed save connects to each. */
enum { MOST_KEPT_BACK = 2 * LIMIT_SHARDS + 64 };

static int connection_limit = INT_MAX;

void descriptors_init(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
        limit.rlim_cur = limit.rlim_max;
    int count = limit.rlim_cur < INT_MAX ? (int)limit.rlim_cur : INT_MAX;
    connection_limit = count - (count / 4 < MOST_KEPT_BACK ? count / 4 : MOST_KEPT_BACK);
}

/* A new descriptor is the lowest that is free, so its number says how many are in use. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved names
__attribute__((visibility("default"))) int accept4(int listener, __SOCKADDR_ARG address,
                                                   socklen_t *length, int flags)
{
    for (socklen_t capacity = length ? *length : 0;;) {
        int connection = (int)syscall(SYS_accept4, listener, address.__sockaddr__, length, flags);
        if (connection < 0 &&
            (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)) {
            log_warning("cannot accept a connection yet: %s", strerror(errno));
            errno = EAGAIN;
        }
        if (connection < connection_limit)
            return connection;
        close(connection);
        log_warning("refused a connection, since %d descriptors are in use; raise ulimit -n",
                    connection_limit);
        if (length)
            *length = capacity;
    }
}
