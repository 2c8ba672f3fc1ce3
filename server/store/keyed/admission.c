#include "server/store/keyed/admission.h"

#include <string.h>

#include "common/pages.h"
#include "common/placement.h"

/* A quarter stays empty, or some pairs of buckets would fill before the rest. */
size_t admission_bytes(uint64_t keys)
{
    return (keys * 4 / 3 / BUCKET_KEYS + 1) * sizeof(struct admission_bucket);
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

struct choices {
    struct admission_bucket *buckets[2];
};

static struct choices choices_of(const struct admission *admission, int64_t key)
{
    uint64_t hash = mix_bits(~(uint64_t)key);
    return (struct choices){{&admission->buckets[(uint32_t)hash * admission->bucket_count >> 32],
                             &admission->buckets[(hash >> 32) * admission->bucket_count >> 32]}};
}

/* Its count, or NULL. */
static uint8_t *find(struct choices choices, int64_t key)
{
    for (size_t i = 0; i < 2; i++)
        for (size_t at = 0; at < BUCKET_KEYS; at++)
            if (choices.buckets[i]->keys[at] == key && choices.buckets[i]->pushes[at])
                return &choices.buckets[i]->pushes[at];
    return NULL;
}

static size_t count_in(const struct admission_bucket *bucket)
{
    size_t count = 0;
    for (size_t at = 0; at < BUCKET_KEYS; at++)
        count += bucket->pushes[at] != 0;
    return count;
}

/* If both are full it replaces any key. The oldest would be the very next, where keys come in turn.
 */
static uint8_t *add(struct choices choices, int64_t key)
{
    struct admission_bucket *bucket =
        choices.buckets[count_in(choices.buckets[1]) < count_in(choices.buckets[0])];
    const uint8_t *empty = memchr(bucket->pushes, 0, BUCKET_KEYS);
    uint64_t hash = (uint64_t)key;
    for (size_t i = 0; !empty && i < BUCKET_KEYS; i++)
        hash = mix_bits(hash + (uint64_t)bucket->keys[i]);
    size_t at = empty ? (size_t)(empty - bucket->pushes) : hash % BUCKET_KEYS;
    bucket->keys[at] = key;
    return &bucket->pushes[at];
}

void admission_prefetch(const struct admission *admission, int64_t key)
{
    for (size_t i = 0; admission->buckets && i < 2; i++)
        __builtin_prefetch(choices_of(admission, key).buckets[i]);
}

unsigned admission_get(const struct admission *admission, int64_t key)
{
    const uint8_t *count = admission->buckets ? find(choices_of(admission, key), key) : NULL;
    return count ? *count : 0;
}

void admission_set(struct admission *admission, int64_t key, unsigned pushes)
{
    if (!admission->buckets)
        return;
    struct choices choices = choices_of(admission, key);
    uint8_t *count = find(choices, key);
    if (count || pushes)
        *(count ? count : add(choices, key)) = (uint8_t)pushes;
}
