#include "server/base/address_space.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "server/base/allocator.h"

enum {
    STACK_BYTES = 2 << 20,  /* what glibc gives when `ulimit -s` is unlimited */
    OTHER_THREADS = 16,     /* timers, the log, metrics, checkpoints, and gRPC's least */
    MOST_GRPC_CPUS = 32,    /* it starts about two threads for each */
    DAEMON_BYTES = 16 << 20 /* connections, and the tables of variables and clients */
};

static uint64_t limit_of(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur
                                                                               : UINT64_MAX;
}

/*
 * jemalloc never unmaps by default, and each arena keeps its own freed memory, so it takes several
 * times the addresses that are in use. It reads its settings before main, and so this runs before
 * any library's start-up, a sanitizer's included.
 */
__attribute__((no_sanitize("address", "thread", "undefined"))) static void spare_addresses(void)
{
    if (!mallctl)
        return;
    uint64_t ample = 2 * (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    if (limit_of(RLIMIT_AS) < ample || limit_of(RLIMIT_DATA) < ample)
        malloc_conf = "narenas:1,retain:false";
}

__attribute__((section(".preinit_array"),
               used)) static void (*const before_all)(void) = spare_addresses;

/* Gives their size. */
static size_t shrink_stacks(void)
{
    pthread_attr_t attributes;
    size_t bytes = STACK_BYTES;
    if (pthread_getattr_default_np(&attributes) != 0)
        return bytes;
    pthread_attr_getstacksize(&attributes, &bytes);
    if (bytes > STACK_BYTES && pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0 &&
        pthread_setattr_default_np(&attributes) == 0)
        bytes = STACK_BYTES;
    pthread_attr_destroy(&attributes);
    return bytes;
}

/* The columns of /proc/self/statm that the two limits apply to. */
enum { ALL_PAGES = 0, DATA_PAGES = 5 };

static uint64_t mapped_bytes(int column)
{
    enum { USUAL_BYTES = 64 << 20 }; /* for a process that has no /proc */
    char line[256], *next = line;
    FILE *file = fopen("/proc/self/statm", "re");
    uint64_t pages = 0;
    if (file && fgets(line, sizeof line, file))
        for (int i = 0; i <= column; i++)
            pages = strtoull(next, &next, 10);
    if (file)
        fclose(file);
    return pages ? pages * (uint64_t)sysconf(_SC_PAGESIZE) : USUAL_BYTES;
}

static uint64_t left_of(uint64_t limit, uint64_t taken)
{
    return limit > taken ? limit - taken : 0;
}

uint64_t address_space_prepare(unsigned threads)
{
    uint64_t all = limit_of(RLIMIT_AS), data = limit_of(RLIMIT_DATA);
    if (all == UINT64_MAX && data == UINT64_MAX)
        return UINT64_MAX;
    uint64_t cpus = (uint64_t)sysconf(_SC_NPROCESSORS_CONF);
    /* Each of `threads` is one that polls and one that helps. */
    uint64_t stacks =
        2 * (threads + (cpus < MOST_GRPC_CPUS ? cpus : MOST_GRPC_CPUS)) + OTHER_THREADS;
    uint64_t coming = stacks * shrink_stacks() + DAEMON_BYTES;
    all = left_of(all, mapped_bytes(ALL_PAGES) + coming);
    data = left_of(data, mapped_bytes(DATA_PAGES) + coming);
    return all < data ? all : data;
}
