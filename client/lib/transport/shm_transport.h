/*
 * A transport on top of gRPC's. Each stream begins there, and may go on through shared memory. The
 * gRPC stream then stays open and idle, so that either end notices if the other is frozen.
 */
#ifndef LIB_SHM_TRANSPORT_H
#define LIB_SHM_TRANSPORT_H

#include "client/lib/transport/transport.h"
#include "proto/operations.h"

/* It takes over `tcp`, which may be NULL. NULL if that is, or if memory has run out. */
struct transport *shm_transport_start(struct transport *tcp);

/* The rest is for its connections. This is for a stream's first Hello. NULL on failure. */
Paramd__RingInvitation *shm_invite(struct connection *connection, struct arena *arena);

/*
 * For the reply's offer, which may be NULL. On success the stream's later messages go through the
 * rings, and the shard takes them as a new stream. Else it gives the reason, and stays on TCP.
 */
bool shm_accept(struct connection *connection, const Paramd__RingOffer *offer, struct error *error);

bool shm_is_shared(const struct connection *connection);

#endif
