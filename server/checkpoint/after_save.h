/* The operator's command that follows each save. It runs beside the daemon, which does not wait. */
#ifndef CHECKPOINT_AFTER_SAVE_H
#define CHECKPOINT_AFTER_SAVE_H

#include <stdint.h>
#include <sys/types.h>

#include "common/limits.h"

struct after_save {
    const char *command; /* may be empty */
    uint32_t shard;
    int descriptor_limit; /* as it was before the daemon raised its own */
    pid_t running[LIMIT_AFTER_SAVES];
    size_t running_count;
};

void after_save_start(struct after_save *after, const char *name, const char *directory);

/* Logs those that have failed since the last call. */
void after_save_reap(struct after_save *after);

#endif
