#include "common/pages.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/streaming.h"

/* Huge pages survive a move only between aligned addresses, which older kernels do not choose. */
static void *map_aligned(size_t bytes, int protection)
{
    size_t page = (size_t)getpagesize();
    size_t length = (bytes + page - 1) / page * page;
    char *start =
        mmap(NULL, length + HUGE_PAGE_BYTES, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    size_t before = -(uintptr_t)start % HUGE_PAGE_BYTES;
    if (before)
        munmap(start, before);
    munmap(start + before + length, HUGE_PAGE_BYTES - before);
    return start + before;
}

void *pages_allocate(size_t bytes)
{
    void *memory;
    if (bytes < HUGE_PAGE_BYTES)
        return posix_memalign(&memory, CACHE_LINE, bytes) == 0 ? memory : NULL;
    memory = map_aligned(bytes, PROT_READ | PROT_WRITE);
    if (memory)
        madvise(memory, bytes, MADV_HUGEPAGE); /* only advice: small pages work too */
    return memory;
}

void pages_free(void *memory, size_t bytes)
{
    if (bytes < HUGE_PAGE_BYTES)
        free(memory);
    else if (memory)
        munmap(memory, bytes);
}

void *pages_grow(void *memory, size_t bytes, size_t new_bytes)
{
    if (memory && new_bytes == bytes)
        return memory;
    if (bytes < HUGE_PAGE_BYTES) {
        void *grown = pages_allocate(new_bytes);
        if (grown && memory) {
            memcpy(grown, memory, bytes);
            free(memory);
        }
        return grown;
    }
    /* An aligned place takes the addresses twice for a moment, when another thread may need them.
     */
    struct rlimit addresses;
    if (getrlimit(RLIMIT_AS, &addresses) == 0 && addresses.rlim_cur != RLIM_INFINITY) {
        void *moved = mremap(memory, bytes, new_bytes, MREMAP_MAYMOVE);
        return moved == MAP_FAILED ? NULL : moved;
    }
    void *place = map_aligned(new_bytes, PROT_NONE);
    if (place && mremap(memory, bytes, new_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, place) != place) {
        munmap(place, new_bytes);
        return NULL;
    }
    return place;
}

void *pages_shrink(void *memory, size_t bytes, size_t new_bytes)
{
    if (new_bytes == bytes)
        return memory;
    if (new_bytes >= HUGE_PAGE_BYTES)
        return mremap(memory, bytes, new_bytes, 0) == MAP_FAILED ? NULL : memory;
    void *smaller = pages_allocate(new_bytes);
    if (smaller) {
        memcpy(smaller, memory, new_bytes);
        pages_free(memory, bytes);
    }
    return smaller;
}
