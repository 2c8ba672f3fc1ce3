/* One shard's life: from its data directory to serving, and back. */
#ifndef SERVER_DAEMON_H
#define SERVER_DAEMON_H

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

/* Until SIGTERM or SIGINT. */
bool daemon_run(const struct launch *launch, struct error *error);

#endif
