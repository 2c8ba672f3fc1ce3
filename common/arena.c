#include "common/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_BLOCK_BYTES = 1000, MOST_DOUBLINGS = 3, ALIGNMENT = alignof(max_align_t) };

struct arena_block {
    struct arena_block *next;
    max_align_t data[];
};

static char *add_block(struct arena *arena, size_t bytes)
{
    struct arena_block *block = malloc(sizeof *block + bytes);
    if (!block)
        return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    return (char *)block->data;
}

void *arena_array(struct arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
#ifdef EXACT_ARENAS /* for the fuzzers, since ASan cannot see an overrun within a block */
    return add_block(arena, bytes);
#endif
    bytes = bytes ? (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT : ALIGNMENT;
    size_t block_bytes = (size_t)FIRST_BLOCK_BYTES << arena->doublings;
    if (bytes > block_bytes / 4)
        return add_block(arena, bytes);
    if (bytes > arena->left) {
        char *fresh = add_block(arena, block_bytes);
        if (!fresh)
            return NULL;
        arena->next = fresh;
        arena->left = block_bytes;
        arena->doublings += arena->doublings < MOST_DOUBLINGS;
    }
    void *memory = arena->next;
    arena->next += bytes;
    arena->left -= bytes;
    return memory;
}

void *arena_zeros(struct arena *arena, size_t count, size_t size)
{
    void *memory = arena_array(arena, count, size);
    return memory ? memset(memory, 0, count * size) : NULL;
}

void *arena_copy(struct arena *arena, const void *from, size_t count, size_t size)
{
    void *memory = arena_array(arena, count, size);
    return memory && count ? memcpy(memory, from, count * size) : memory;
}

char *arena_string(struct arena *arena, const char *text)
{
    return arena_copy(arena, text, strlen(text) + 1, 1);
}

void arena_free(struct arena *arena)
{
    for (struct arena_block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (struct arena){0};
}
