#ifndef COMMON_ADDRESS_H
#define COMMON_ADDRESS_H

#include <stddef.h>

#include "common/error.h"
#include "common/limits.h"

#define DEFAULT_ADDRESS "127.0.0.1:7470"

struct address {
    char host[LIMIT_ADDRESS_BYTES + 1]; /* without the brackets of an IPv6 address */
    unsigned port;
};

/* Reads HOST:PORT or [IPV6]:PORT. Port 0, which asks for any free one, needs `listening`. */
bool address_parse(const char *text, bool listening, struct address *out, struct error *error);

/* Moves past the commas and spaces before the next item of a list, and gives its length, or 0. */
size_t address_list_next(const char **list);

#endif
