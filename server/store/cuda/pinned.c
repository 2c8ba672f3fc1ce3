#include "server/store/cuda/pinned.h"

#include <stdlib.h>

struct pinned_range {
    uintptr_t start;
    size_t bytes;
    struct pinned_range *next;
};

bool pinned_add(struct gpu *gpu, void *memory, size_t bytes)
{
    struct pinned_range *range = malloc(sizeof *range);
    if (!range || cudaHostRegister(memory, bytes, cudaHostRegisterDefault) != cudaSuccess) {
        free(range);
        return false;
    }
    pthread_mutex_lock(&gpu->pinned_mutex);
    *range = (struct pinned_range){(uintptr_t)memory, bytes, gpu->pinned};
    gpu->pinned = range;
    pthread_mutex_unlock(&gpu->pinned_mutex);
    return true;
}

/* It needs the mutex. */
static struct pinned_range **find(struct gpu *gpu, const void *memory)
{
    struct pinned_range **link = &gpu->pinned;
    while (*link && (uintptr_t)memory - (*link)->start >= (*link)->bytes)
        link = &(*link)->next;
    return link;
}

void pinned_remove(struct gpu *gpu, void *memory)
{
    pthread_mutex_lock(&gpu->pinned_mutex);
    struct pinned_range **link = find(gpu, memory), *range = *link;
    if (range)
        *link = range->next;
    pthread_mutex_unlock(&gpu->pinned_mutex);
    free(range);
    gpu_must(gpu, cudaHostUnregister(memory));
}

bool pinned_holds(struct gpu *gpu, const void *memory)
{
    pthread_mutex_lock(&gpu->pinned_mutex);
    bool holds = *find(gpu, memory);
    pthread_mutex_unlock(&gpu->pinned_mutex);
    return holds;
}
