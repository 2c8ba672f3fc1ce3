#include "server/metrics/listener.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "server/base/resolve.h"

static int listen_at(const struct addrinfo *place, char port[NI_MAXSERV], struct error *error)
{
    struct sockaddr_storage name;
    socklen_t length = sizeof name;
    int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, place->ai_addr, place->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, (struct sockaddr *)&name, &length) == 0 &&
        getnameinfo((struct sockaddr *)&name, length, NULL, 0, port, NI_MAXSERV, NI_NUMERICSERV) ==
            0)
        return fd;
    error_set(error, errno == EADDRINUSE ? ERROR_CONFLICT : ERROR_UNAVAILABLE, "%s",
              strerror(errno));
    if (fd >= 0)
        close(fd);
    return -1;
}

int listener_open(const char *address, address_text bound, struct error *error)
{
    struct addrinfo *places = resolve_listen(address, error);
    if (!places)
        return -1;
    /* A name's next address may do where this host lacks the first, but not where it is taken. */
    int fd = -1;
    char port[NI_MAXSERV];
    for (const struct addrinfo *place = places; place; place = place->ai_next)
        if ((fd = listen_at(place, port, error)) >= 0 || error->code == ERROR_CONFLICT)
            break;
    freeaddrinfo(places);
    if (fd >= 0)
        snprintf(bound, sizeof(address_text), "%.*s:%.5s", (int)(strrchr(address, ':') - address),
                 address, port);
    return fd;
}
