/* Memory that lives as long as one request and is freed all at once. For one thread at a time. */
#ifndef COMMON_ARENA_H
#define COMMON_ARENA_H

#include <stddef.h>

/* All zeros is an empty arena. */
struct arena {
    struct arena_block *blocks;
    char *next;
    size_t left;
    unsigned doublings; /* of its next block's size */
};

/* Room for `count` elements, aligned for any type. NULL only if memory has run out. */
void *arena_array(struct arena *arena, size_t count, size_t size);
void *arena_zeros(struct arena *arena, size_t count, size_t size);
void *arena_copy(struct arena *arena, const void *from, size_t count, size_t size);
char *arena_string(struct arena *arena, const char *text);

/* Leaves it empty. */
void arena_free(struct arena *arena);

#endif
