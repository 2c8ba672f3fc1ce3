#ifndef COMMON_RANDOM_ID_H
#define COMMON_RANDOM_ID_H

#include <stdint.h>
#include <sys/random.h>

/* Names a client, an incarnation or a creation. Never 0, which on the wire means "none". */
static inline uint64_t random_id(void)
{
    uint64_t id = 0;
    while (getrandom(&id, sizeof id, 0) != sizeof id || id == 0)
        continue;
    return id;
}

#endif
