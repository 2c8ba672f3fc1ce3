#include "proto/rendezvous.h"

#include <errno.h>
#include <inttypes.h>
#include <stdalign.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { BACKLOG = 8, SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

bool rendezvous_host(struct host_name *out, struct error *error)
{
    char boot[40];
    struct stat network;
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    bool ok = file && fscanf(file, "%39s", boot) == 1 && stat("/proc/self/ns/net", &network) == 0;
    if (ok)
        snprintf(out->text, sizeof out->text, "%s %ju", boot, (uintmax_t)network.st_ino);
    else
        error_set(error, ERROR_UNSUPPORTED, "cannot tell the host from /proc: %s", strerror(errno));
    if (file)
        fclose(file);
    return ok;
}

static socklen_t address_of(uint64_t name, struct sockaddr_un *out)
{
    *out = (struct sockaddr_un){AF_UNIX};
    int length = snprintf(out->sun_path + 1, sizeof out->sun_path - 1, "paramd-%016" PRIx64, name);
    return (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 + (socklen_t)length;
}

static int give_up(int socket, const char *what, struct error *error)
{
    error_set(error, ERROR_UNSUPPORTED, "cannot %s a Unix socket: %s", what, strerror(errno));
    if (socket >= 0)
        close(socket);
    return -1;
}

int rendezvous_listen(uint64_t name, struct error *error)
{
    struct sockaddr_un address;
    socklen_t length = address_of(name, &address);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    bool ok = listener >= 0 && bind(listener, (struct sockaddr *)&address, length) == 0 &&
              listen(listener, BACKLOG) == 0;
    return ok ? listener : give_up(listener, "listen on", error);
}

/* A proof, with space for one descriptor. */
struct parcel {
    uint64_t proof;
    struct iovec data;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
};

static void parcel_init(struct parcel *parcel, uint64_t proof)
{
    *parcel = (struct parcel){proof, {&parcel->proof, sizeof proof}};
    parcel->message = (struct msghdr){.msg_iov = &parcel->data,
                                      .msg_iovlen = 1,
                                      .msg_control = parcel->control,
                                      .msg_controllen = CMSG_LEN(sizeof(int))};
}

int rendezvous_call(uint64_t name, uint64_t proof, int memory, struct error *error)
{
    struct sockaddr_un address;
    socklen_t length = address_of(name, &address);
    struct parcel parcel;
    parcel_init(&parcel, proof);
    struct cmsghdr *rights = (struct cmsghdr *)parcel.control;
    *rights = (struct cmsghdr){CMSG_LEN(sizeof memory), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &memory, sizeof memory);
    int caller = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    bool ok = caller >= 0 && connect(caller, (struct sockaddr *)&address, length) == 0 &&
              sendmsg(caller, &parcel.message, MSG_NOSIGNAL) == sizeof proof;
    return ok ? caller : give_up(caller, "reach the client through", error);
}

/* The descriptor that came with that proof, or -1. */
static int receive_memory(int caller, uint64_t proof)
{
    struct parcel parcel;
    parcel_init(&parcel, 0);
    ssize_t size = recvmsg(caller, &parcel.message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = size > 0 ? CMSG_FIRSTHDR(&parcel.message) : NULL;
    int memory = -1;
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof memory))
        memcpy(&memory, CMSG_DATA(rights), sizeof memory);
    if (memory < 0 || (size == sizeof proof && parcel.proof == proof))
        return memory;
    close(memory);
    return -1;
}

int rendezvous_answer(int listener, uint64_t proof, int *memory, struct error *error)
{
    for (int tries = 0, caller; tries <= BACKLOG; tries++) {
        if ((caller = accept4(listener, NULL, NULL, SOCKET_FLAGS)) < 0)
            break;
        if ((*memory = receive_memory(caller, proof)) >= 0)
            return caller;
        close(caller);
    }
    return give_up(-1, "receive the shard's memory through", error);
}
