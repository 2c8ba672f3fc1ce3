/* What SIGHUP does. */
#ifndef SERVER_RELOAD_H
#define SERVER_RELOAD_H

#include "server/launch.h"
#include "server/self_call.h"

/*
 * Takes up new certificates, tokens and log level, or logs why it takes none. `running` is a copy
 * of the settings, which it keeps current.
 */
void reload(const struct launch *launch, struct settings *running, struct self_caller *self);

#endif
