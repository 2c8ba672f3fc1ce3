/*
 * A fingerprint stands for all that a client relies on when it checks and routes a request.
 *
 * It is an odd hash of the definition with its first size, plus 2 for each row added since. So a
 * shard can tell how many rows a client knows of, however often the variable has grown.
 */
#ifndef COMMON_FINGERPRINT_H
#define COMMON_FINGERPRINT_H

#include <stdint.h>

static inline uint64_t fingerprint_grown(uint64_t first, uint64_t added_rows)
{
    return first + 2 * added_rows;
}

static inline uint64_t fingerprint_first(uint64_t grown, uint64_t added_rows)
{
    return grown - 2 * added_rows;
}

/* Far more than any variable has, unless the one is the other grown. */
static inline uint64_t fingerprint_added_rows(uint64_t grown, uint64_t first)
{
    return (grown - first) % 2 ? UINT64_MAX : (grown - first) / 2;
}

#endif
