/*
 * gRPC stops listening for good when accept4 fails, and has no hook there. So this program has its
 * own accept4, which the linker gives gRPC in place of libc's.
 */
#include "server/base/descriptors.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "server/base/log.h"

static int given_limit;
static int connection_limit = INT_MAX;

static int as_int(rlim_t count)
{
    return count < INT_MAX ? (int)count : INT_MAX;
}

void descriptors_init(unsigned shard_count)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    given_limit = as_int(limit.rlim_cur);
    bool raised = setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0;
    int count = raised ? as_int(limit.rlim_max) : given_limit;
    /* A restore opens a file of each shard, and a timed save connects to each. */
    int kept_back = 64 + 2 * (int)shard_count;
    connection_limit = count - (kept_back < count / 4 ? kept_back : count / 4);
}

int descriptors_given_limit(void)
{
    return given_limit;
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
