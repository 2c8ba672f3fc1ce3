/*
 * A stream that goes through shared memory. It begins with a Hello on a gRPC stream, which stays
 * open as its lifeline: that has shown the client's certificate and token, counts against the limit
 * of calls, and ends if the client is frozen or the server stops.
 */
#ifndef RPC_RING_STREAM_H
#define RPC_RING_STREAM_H

#include "server/rpc/requester.h"
#include "server/rpc/ring_pool.h"

struct ring_stream;

/* Fills in the offer. NULL, with the reason, if the client is to stay on TCP. */
struct ring_stream *ring_stream_offer(struct ring_pool *pool, const struct requester *lifeline,
                                      const Paramd__RingInvitation *invitation,
                                      Paramd__RingOffer *offer, struct error *error);

/* For when the lifeline closes. The stream ends, and frees itself. */
void ring_stream_abandon(struct ring_stream *stream);

#endif
