/* The stand-in's device and its memory. */
#include <pthread.h>
#include <search.h>
#include <string.h>

#include "tests/standin/standin.h"

enum { ALIGNMENT = 256, SPOILED_BYTES = 64 << 20 };

struct block {
    const char *start;
    size_t bytes;
    enum memory_kind kind;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *blocks;
static size_t device_bytes_used;
static _Thread_local bool device_is_set;

static int compare_blocks(const void *a, const void *b)
{
    const struct block *left = a;
    const struct block *right = b;
    return ((uintptr_t)left->start >= (uintptr_t)right->start + right->bytes) -
           ((uintptr_t)right->start >= (uintptr_t)left->start + left->bytes);
}

static struct block *block_at(const void *address)
{
    struct block **found = tfind(&(struct block){address, 1}, &blocks, compare_blocks);
    return found ? *found : NULL;
}

bool memory_holds(enum memory_kind kind, const void *start, size_t bytes)
{
    pthread_mutex_lock(&mutex);
    const struct block *block = block_at(start);
    bool holds =
        block && block->kind == kind && (const char *)start + bytes <= block->start + block->bytes;
    pthread_mutex_unlock(&mutex);
    return holds;
}

static size_t device_bytes(void)
{
    return number_from("STANDIN_MEMORY_BYTES", UINT64_C(16) << 30);
}

/* It needs the mutex. */
static void add_block(enum memory_kind kind, void *memory, size_t bytes)
{
    struct block *block = malloc(sizeof *block);
    REQUIRE(block && !block_at(memory), "out of memory, or memory that is pinned twice");
    *block = (struct block){memory, bytes, kind};
    REQUIRE(tsearch(block, &blocks, compare_blocks), "out of memory");
}

static cudaError_t allocate(enum memory_kind kind, void **memory, size_t bytes)
{
    REQUIRE(device_is_set, "an allocation on a thread that has not called cudaSetDevice");
    size_t counted = kind == MEMORY_DEVICE ? bytes : 0;
    pthread_mutex_lock(&mutex);
    bool fits = device_bytes_used + counted <= device_bytes() &&
                posix_memalign(memory, ALIGNMENT, bytes) == 0;
    if (fits) {
        add_block(kind, *memory, bytes);
        device_bytes_used += counted;
    }
    pthread_mutex_unlock(&mutex);
    if (fits) /* as NaN, so that what is read before it is written shows */
        memset(*memory, 0xff, bytes < SPOILED_BYTES ? bytes : SPOILED_BYTES);
    return fits ? cudaSuccess : cudaErrorMemoryAllocation;
}

static void remove_block(enum memory_kind kind, void *memory)
{
    pthread_mutex_lock(&mutex);
    struct block *block = block_at(memory);
    REQUIRE(block && block->start == memory && block->kind == kind, "freeing the wrong pointer");
    device_bytes_used -= kind == MEMORY_DEVICE ? block->bytes : 0;
    tdelete(block, &blocks, compare_blocks);
    pthread_mutex_unlock(&mutex);
    free(block);
}

static cudaError_t release(enum memory_kind kind, void *memory)
{
    if (memory)
        remove_block(kind, memory);
    free(memory);
    return cudaSuccess;
}

cudaError_t cudaHostRegister(void *memory, size_t bytes, unsigned flags)
{
    REQUIRE(device_is_set && !flags, "pinning with flags, or before cudaSetDevice");
    pthread_mutex_lock(&mutex);
    add_block(MEMORY_PINNED, memory, bytes);
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *memory)
{
    remove_block(MEMORY_PINNED, memory);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t bytes)
{
    return allocate(MEMORY_DEVICE, memory, bytes);
}

cudaError_t cudaFree(void *memory)
{
    return release(MEMORY_DEVICE, memory);
}

cudaError_t cudaMallocHost(void **memory, size_t bytes)
{
    return allocate(MEMORY_PINNED, memory, bytes);
}

cudaError_t cudaFreeHost(void *memory)
{
    return release(MEMORY_PINNED, memory);
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    pthread_mutex_lock(&mutex);
    *total_bytes = device_bytes();
    *free_bytes = *total_bytes - device_bytes_used;
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = 1;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int index)
{
    REQUIRE(index == 0, "there is only one device");
    device_is_set = true;
    return cudaSuccess;
}

cudaError_t cudaSetDeviceFlags(unsigned flags)
{
    (void)flags;
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t status)
{
    return status == cudaErrorMemoryAllocation ? "out of memory" : "a simulated fault";
}
