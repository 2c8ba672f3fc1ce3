/* A listening socket. libmicrohttpd could make its own, but would not say why it had failed. */
#ifndef METRICS_LISTENER_H
#define METRICS_LISTENER_H

#include "server/config/settings.h"

/* Its descriptor, or -1. `bound` is `address` with the port that it was given. */
int listener_open(const char *address, address_text bound, struct error *error);

#endif
