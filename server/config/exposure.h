#ifndef SERVER_CONFIG_EXPOSURE_H
#define SERVER_CONFIG_EXPOSURE_H

#include "server/config/settings.h"

/*
 * Refuses to listen beyond loopback without TLS and authentication, unless that is asked for. A
 * name that cannot be resolved gives ERROR_UNAVAILABLE, since that may pass.
 */
bool exposure_check(const struct settings *settings, struct error *error);

#endif
