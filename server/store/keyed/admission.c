#include "server/store/keyed/admission.h"

#include <string.h>

#include "proto/pages.h"
#include "proto/placement.h"

size_t admission_bytes(uint64_t keys)
{
    return (keys + BUCKET_KEYS - 1) / BUCKET_KEYS * sizeof(struct admission_bucket);
}

bool admission_init(struct admission *admission, uint64_t keys)
{
    size_t bytes = admission_bytes(keys);
    if (!(admission->buckets = pages_allocate(bytes)))
        return false;
    memset(admission->buckets, 0, bytes);
    admission->bucket_count = bytes / sizeof *admission->buckets;
    return true;
}

void admission_free(struct admission *admission)
{
    pages_free(admission->buckets, admission->bucket_count * sizeof *admission->buckets);
}

static struct admission_bucket *bucket_of(const struct admission *admission, int64_t key)
{
    return &admission->buckets[(uint32_t)mix_bits(~(uint64_t)key) * admission->bucket_count >> 32];
}

static size_t place_of(const struct admission_bucket *bucket, int64_t key)
{
    size_t at = 0;
    while (at < BUCKET_KEYS && !(bucket->pushes[at] && bucket->keys[at] == key))
        at++;
    return at;
}

void admission_prefetch(const struct admission *admission, int64_t key)
{
    if (admission->buckets)
        __builtin_prefetch(bucket_of(admission, key));
}

unsigned admission_get(const struct admission *admission, int64_t key)
{
    if (!admission->buckets)
        return 0;
    const struct admission_bucket *bucket = bucket_of(admission, key);
    size_t at = place_of(bucket, key);
    return at < BUCKET_KEYS ? bucket->pushes[at] : 0;
}

void admission_set(struct admission *admission, int64_t key, unsigned pushes)
{
    if (!admission->buckets)
        return;
    struct admission_bucket *bucket = bucket_of(admission, key);
    struct admission_bucket next = {{key}, {(uint8_t)pushes}};
    size_t count = pushes != 0;
    for (size_t at = 0; at < BUCKET_KEYS && count < BUCKET_KEYS; at++) {
        if (bucket->pushes[at] && bucket->keys[at] != key) {
            next.keys[count] = bucket->keys[at];
            next.pushes[count++] = bucket->pushes[at];
        }
    }
    *bucket = next;
}
