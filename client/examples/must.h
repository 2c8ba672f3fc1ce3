/* The example's error handling: say why, and exit. */
#ifndef EXAMPLES_MUST_H
#define EXAMPLES_MUST_H

#include <err.h>
#include <paramd.h>
#include <stdlib.h>

static inline void must(enum paramd_code code, const struct paramd_error *error)
{
    if (code != PARAMD_OK)
        errx(EXIT_FAILURE, "%s", error->message);
}

static inline void *must_exist(void *memory)
{
    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}

/* Zeroed, and never NULL, even for no elements. */
static inline void *must_allocate(size_t count, size_t size)
{
    return must_exist(calloc(count ? count : 1, size));
}

#endif
