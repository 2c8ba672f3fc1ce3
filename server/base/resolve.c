#include "server/base/resolve.h"

#include <string.h>

#include "common/address.h"

struct addrinfo *resolve_listen(const char *text, struct error *error)
{
    struct address address;
    if (!address_parse(text, true, &address, error))
        return NULL;
    struct addrinfo *places;
    int status = getaddrinfo(address.host, strrchr(text, ':') + 1,
                             &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &places);
    if (status)
        error_set(error, ERROR_UNAVAILABLE, "%s", gai_strerror(status));
    return status ? NULL : places;
}
