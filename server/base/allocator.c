#include "server/base/allocator.h"

#include <stdbool.h>

/* Each arena keeps what it freed last, so one for each thread would outgrow the memory limit. */
__attribute__((visibility("default"))) const char *malloc_conf = "narenas:4";

#define ALL_ARENAS "4096"

void allocator_give_back(void)
{
    if (mallctl)
        mallctl("arena." ALL_ARENAS ".purge", NULL, NULL, NULL, 0);
}

static bool read_size(const char *name, size_t *value)
{
    return mallctl(name, value, &(size_t){sizeof *value}, NULL, 0) == 0;
}

uint64_t allocator_trim(uint64_t most_bytes)
{
    size_t page, dirty, muzzy;
    if (mallctl && mallctl("epoch", NULL, NULL, &(uint64_t){1}, sizeof(uint64_t)) == 0 &&
        read_size("arenas.page", &page) &&
        read_size("stats.arenas." ALL_ARENAS ".pdirty", &dirty) &&
        read_size("stats.arenas." ALL_ARENAS ".pmuzzy", &muzzy) &&
        (dirty + muzzy) * page <= most_bytes)
        return (dirty + muzzy) * page;
    allocator_give_back();
    return 0;
}
