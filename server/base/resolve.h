#ifndef SERVER_BASE_RESOLVE_H
#define SERVER_BASE_RESOLVE_H

#include <netdb.h>

#include "common/error.h"

/* The socket addresses at which HOST:PORT would listen, for freeaddrinfo. NULL on failure. */
struct addrinfo *resolve_listen(const char *text, struct error *error);

#endif
