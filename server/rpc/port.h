/* The listening socket, and its TLS. */
#ifndef RPC_PORT_H
#define RPC_PORT_H

#include <grpc/grpc.h>

#include "server/config/access.h"

/* It must outlive the server. */
struct port {
    struct access *access;
    _Atomic uint64_t version; /* of the auth config that gRPC has */
};

/* `bound` is `listen`, with the port that the system chose if that said 0. */
bool port_open(struct port *port, grpc_server *server, const char *listen, address_text bound,
               struct error *error);

#endif
