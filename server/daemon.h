/* A shard's life: it loads what it had, serves until SIGTERM or SIGINT, and saves. */
#ifndef SERVER_DAEMON_H
#define SERVER_DAEMON_H

#include "server/settings.h"

bool daemon_run(const struct settings *settings, struct error *error);

#endif
