#include "server/base/allocator.h"

/* Each arena keeps what it freed last, so one for each thread would outgrow the memory limit. */
__attribute__((visibility("default"))) const char *malloc_conf = "narenas:4";

#define ALL_ARENAS "4096"

void allocator_give_back(void)
{
    if (mallctl)
        mallctl("arena." ALL_ARENAS ".purge", NULL, NULL, NULL, 0);
}
