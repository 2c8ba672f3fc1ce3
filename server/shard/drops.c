#include "server/shard/drops.h"

#include <string.h>
#include <xxhash.h>

uint64_t drops_hash(const char *name)
{
    return XXH3_64bits(name, strlen(name));
}

static size_t place_of(const struct drops *drops, uint64_t hash)
{
    size_t at = 0;
    while (at < drops->count && drops->hashes[at] != hash)
        at++;
    return at;
}

void drops_add(struct drops *drops, uint64_t hash)
{
    pthread_mutex_lock(&drops->mutex);
    size_t at = place_of(drops, hash) % LIMIT_REMEMBERED_DROPS;
    if (at < drops->count)
        memmove(drops->hashes + at, drops->hashes + at + 1, (--drops->count - at) * sizeof hash);
    drops->hashes[drops->count++] = hash;
    pthread_mutex_unlock(&drops->mutex);
}

bool drops_have(struct drops *drops, const char *name)
{
    pthread_mutex_lock(&drops->mutex);
    bool found = place_of(drops, drops_hash(name)) < drops->count;
    pthread_mutex_unlock(&drops->mutex);
    return found;
}
