/*
 * How often each key that has no row yet has been pushed, in a fixed amount of memory. It keeps
 * whole keys, so it may forget a count, but unlike a sketch never gives too high a one. It has no
 * lock.
 */
#ifndef KEYED_ADMISSION_H
#define KEYED_ADMISSION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { BUCKET_KEYS = 7 };

/* One cache line. A key goes into the emptier of its two, which keeps them even. */
struct admission_bucket {
    int64_t keys[BUCKET_KEYS];
    uint8_t pushes[BUCKET_KEYS]; /* 0 for an empty place */
};

/* All zeros counts nothing. */
struct admission {
    struct admission_bucket *buckets;
    size_t bucket_count;
};

size_t admission_bytes(uint64_t keys);

/* False if memory has run out. */
bool admission_init(struct admission *admission, uint64_t keys);
void admission_free(struct admission *admission);

void admission_prefetch(const struct admission *admission, int64_t key);
unsigned admission_get(const struct admission *admission, int64_t key);

/* 0 forgets the key. */
void admission_set(struct admission *admission, int64_t key, unsigned pushes);

#endif
