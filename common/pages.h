/* The host's memory for large arrays: in huge pages, since sparse access waits on TLB misses. */
#ifndef COMMON_PAGES_H
#define COMMON_PAGES_H

#include <stddef.h>

enum { HUGE_PAGE_BYTES = 2 << 20 };

/* Aligned to a cache line, and not cleared. NULL if memory has run out. */
void *pages_allocate(size_t bytes);

/* NULL is fine. */
void pages_free(void *memory, size_t bytes);

/* For memory that will grow: a huge page that it ended in the middle of would stay small ones. */
static inline size_t pages_round(size_t bytes)
{
    return bytes < HUGE_PAGE_BYTES
               ? bytes
               : (bytes + HUGE_PAGE_BYTES - 1) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
}

/* Moves pages in place of copying them. `memory` may be NULL, and is left alone on failure. */
void *pages_grow(void *memory, size_t bytes, size_t new_bytes);

/* The reverse, on the same terms. It copies only what will be less than a huge page. */
void *pages_shrink(void *memory, size_t bytes, size_t new_bytes);

#endif
