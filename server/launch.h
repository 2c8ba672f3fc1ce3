#ifndef SERVER_LAUNCH_H
#define SERVER_LAUNCH_H

#include "server/config/access.h"
#include "server/config/command_line.h"
#include "server/config/host_memory.h"

/* All that is settled before a shard starts. */
struct launch {
    const struct command_line *line;
    const struct settings *settings;
    struct memory_plan memory;
    struct access *access;
};

#endif
