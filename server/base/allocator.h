/* jemalloc's settings and controls. A sanitizer's build has another allocator, and none of them. */
#ifndef SERVER_BASE_ALLOCATOR_H
#define SERVER_BASE_ALLOCATOR_H

#include <stddef.h>

/* NULL without jemalloc. */
__attribute__((weak)) int mallctl(const char *name, void *old, size_t *old_bytes, void *new,
                                  size_t new_bytes);

/* Returns freed memory to the system now, and not over the next seconds. */
void allocator_give_back(void);

#endif
