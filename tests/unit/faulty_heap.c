#include "tests/unit/faulty_heap.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "common/arena.h"
#include "tests/fuzz/require.h"

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): ld chose the names
#define WRAPPER(type, name, ...)     \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

enum { MOST_BLOCKS = 1 << 14 };

static _Atomic unsigned failing_call, calls;
static atomic_bool lasts, elsewhere, has_failed;
static _Thread_local bool has_planned, is_exposed;

static pthread_mutex_t blocks_mutex = PTHREAD_MUTEX_INITIALIZER;
static void *blocks[MOST_BLOCKS];
static _Atomic size_t block_count, mapped_bytes;

static _Thread_local long own_locks;
static _Atomic long all_locks;

void heap_plan(struct heap_fault fault)
{
    has_planned = true;
    has_failed = false;
    calls = 0;
    lasts = fault.lasts;
    elsewhere = fault.elsewhere;
    failing_call = fault.call;
}

bool heap_has_failed(void)
{
    return has_failed;
}

void heap_expose(bool exposed)
{
    is_exposed = exposed;
}

struct heap_holdings heap_holdings(void)
{
    return (struct heap_holdings){block_count, mapped_bytes, own_locks, all_locks};
}

static bool fails(void)
{
    if (!failing_call || (elsewhere ? has_planned : !is_exposed))
        return false;
    unsigned call = ++calls;
    if (lasts ? call < failing_call : call != failing_call)
        return false;
    errno = ENOMEM;
    has_failed = true;
    return true;
}

static int count_lock(int status, int change)
{
    own_locks += status ? 0 : change;
    all_locks += status ? 0 : change;
    return status;
}

#define LOCK_WRAPPER(name, type, change)                \
    WRAPPER(int, name, type *lock)                      \
    {                                                   \
        return count_lock(__real_##name(lock), change); \
    }

LOCK_WRAPPER(pthread_mutex_lock, pthread_mutex_t, 1)
LOCK_WRAPPER(pthread_mutex_trylock, pthread_mutex_t, 1)
LOCK_WRAPPER(pthread_mutex_unlock, pthread_mutex_t, -1)
LOCK_WRAPPER(pthread_rwlock_rdlock, pthread_rwlock_t, 1)
LOCK_WRAPPER(pthread_rwlock_tryrdlock, pthread_rwlock_t, 1)
LOCK_WRAPPER(pthread_rwlock_wrlock, pthread_rwlock_t, 1)
LOCK_WRAPPER(pthread_rwlock_trywrlock, pthread_rwlock_t, 1)
LOCK_WRAPPER(pthread_rwlock_unlock, pthread_rwlock_t, -1)

static void *remember(void *block)
{
    __real_pthread_mutex_lock(&blocks_mutex);
    require(block_count < MOST_BLOCKS);
    if (block)
        blocks[block_count++] = block;
    __real_pthread_mutex_unlock(&blocks_mutex);
    return block;
}

/* It does not know a block that a shared library allocated for us. */
static void *forget(void *block)
{
    __real_pthread_mutex_lock(&blocks_mutex);
    size_t at = block ? block_count : 0;
    while (at && blocks[at - 1] != block)
        at--;
    if (at)
        blocks[at - 1] = blocks[--block_count];
    __real_pthread_mutex_unlock(&blocks_mutex);
    return block;
}

WRAPPER(void *, malloc, size_t size)
{
    return fails() ? NULL : remember(__real_malloc(size));
}

WRAPPER(void *, calloc, size_t count, size_t size)
{
    return fails() ? NULL : remember(__real_calloc(count, size));
}

WRAPPER(void *, realloc, void *block, size_t size)
{
    return fails() ? NULL : remember(__real_realloc(forget(block), size));
}

WRAPPER(void *, reallocarray, void *block, size_t count, size_t size)
{
    return fails() ? NULL : remember(__real_reallocarray(forget(block), count, size));
}

WRAPPER(void *, aligned_alloc, size_t alignment, size_t size)
{
    return fails() ? NULL : remember(__real_aligned_alloc(alignment, size));
}

WRAPPER(int, posix_memalign, void **block, size_t alignment, size_t size)
{
    int status = fails() ? ENOMEM : __real_posix_memalign(block, alignment, size);
    remember(status ? NULL : *block);
    return status;
}

WRAPPER(char *, strdup, const char *text)
{
    return fails() ? NULL : remember(__real_strdup(text));
}

WRAPPER(void, free, void *block)
{
    __real_free(forget(block));
}

static size_t in_pages(size_t bytes)
{
    size_t page = (size_t)getpagesize();
    return (bytes + page - 1) / page * page;
}

WRAPPER(void *, mmap, void *at, size_t bytes, int protection, int flags, int fd, off_t offset)
{
    void *start = fails() ? MAP_FAILED : __real_mmap(at, bytes, protection, flags, fd, offset);
    mapped_bytes += start == MAP_FAILED ? 0 : in_pages(bytes);
    return start;
}

/* Our code only moves pages onto a mapping that it has made for them. */
WRAPPER(void *, mremap, void *from, size_t bytes, size_t new_bytes, int flags, void *to)
{
    require(flags & MREMAP_FIXED);
    void *start = fails() ? MAP_FAILED : __real_mremap(from, bytes, new_bytes, flags, to);
    mapped_bytes -= start == MAP_FAILED ? 0 : in_pages(bytes);
    return start;
}

WRAPPER(int, munmap, void *start, size_t bytes)
{
    mapped_bytes -= in_pages(bytes);
    return __real_munmap(start, bytes);
}

WRAPPER(void *, arena_array, struct arena *arena, size_t count, size_t size)
{
    return fails() ? NULL : __real_arena_array(arena, count, size);
}

WRAPPER(void *, arena_zeros, struct arena *arena, size_t count, size_t size)
{
    return fails() ? NULL : __real_arena_zeros(arena, count, size);
}

WRAPPER(void *, arena_copy, struct arena *arena, const void *from, size_t count, size_t size)
{
    return fails() ? NULL : __real_arena_copy(arena, from, count, size);
}

WRAPPER(char *, arena_string, struct arena *arena, const char *text)
{
    return fails() ? NULL : __real_arena_string(arena, text);
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
