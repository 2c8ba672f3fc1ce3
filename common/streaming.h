/*
 * Long passes over memory that is not in cache. A processor's own prefetcher stops at each page's
 * end, so asking a page ahead makes them up to twice as fast.
 */
#ifndef COMMON_STREAMING_H
#define COMMON_STREAMING_H

#include <stddef.h>
#include <string.h>

enum { CACHE_LINE = 64, STREAM_AHEAD_BYTES = 4096 };

/* Into the second-level cache, which can wait for more lines at once. Any address will do. */
static inline void stream_ahead(const void *now)
{
    __builtin_prefetch((const char *)now + STREAM_AHEAD_BYTES, 0, 2);
}

/* As mempcpy. */
static inline void *stream_copy(void *to, const void *from, size_t bytes)
{
    char *out = to;
    const char *in = from;
    for (; bytes >= CACHE_LINE; bytes -= CACHE_LINE, in += CACHE_LINE, out += CACHE_LINE) {
        stream_ahead(in);
        stream_ahead(out);
        memcpy(out, in, CACHE_LINE);
    }
    return bytes ? mempcpy(out, in, bytes) : out;
}

#endif
