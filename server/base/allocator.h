/* jemalloc's settings and controls. A sanitizer's build has another allocator, and none of them. */
#ifndef SERVER_BASE_ALLOCATOR_H
#define SERVER_BASE_ALLOCATOR_H

#include <stddef.h>
#include <stdint.h>

/* NULL without jemalloc. */
__attribute__((weak)) int mallctl(const char *name, void *old, size_t *old_bytes, void *new,
                                  size_t new_bytes);

/* Its settings, which it reads once, before main. */
extern const char *malloc_conf;

/* Returns freed memory to the system now, and not over the next seconds. */
void allocator_give_back(void);

/* Does that if it keeps more than `most_bytes` of it, and gives how much it keeps afterwards. */
uint64_t allocator_trim(uint64_t most_bytes);

#endif
