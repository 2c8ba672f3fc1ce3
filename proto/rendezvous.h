/*
 * How a client and a shard on one host come to share memory. The client listens on an abstract Unix
 * socket, and names it in a Hello. The shard connects, and sends a proof and a sealed memfd. Its
 * reply to the Hello repeats the proof, so the client knows which caller is the shard.
 *
 * Nothing here has a name in the file system, so nothing is left behind. No function blocks.
 */
#ifndef PROTO_RENDEZVOUS_H
#define PROTO_RENDEZVOUS_H

#include <stdint.h>

#include "common/error.h"

struct host_name {
    char text[64];
};

/*
 * The same for all processes that see the same abstract sockets, and for no others. On another host
 * anyone could take the socket's name, and with it the client's role.
 */
bool rendezvous_host(struct host_name *out, struct error *error);

/* These three give a socket, or -1. */
int rendezvous_listen(uint64_t name, struct error *error);
int rendezvous_call(uint64_t name, uint64_t proof, int memory, struct error *error);
int rendezvous_answer(int listener, uint64_t proof, int *memory, struct error *error);

#endif
