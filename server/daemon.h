/* A static shard's life: from its data directory to serving, and back. */
#ifndef SERVER_DAEMON_H
#define SERVER_DAEMON_H

#include "server/launch.h"

/* Until SIGTERM or SIGINT. */
bool daemon_run(const struct launch *launch, struct error *error);

#endif
