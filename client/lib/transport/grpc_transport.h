/*
 * The transport over gRPC: a completion queue for the client, a channel for each connection, and a
 * call of Paramd.Stream for each stream. Its completions run on whichever thread polls.
 */
#ifndef LIB_GRPC_TRANSPORT_H
#define LIB_GRPC_TRANSPORT_H

#include "client/lib/transport/transport.h"

/* A shard is pinged after that long a silence; 0 is the default. NULL if memory has run out. */
struct transport *grpc_transport_start(double keepalive_seconds);

#endif
