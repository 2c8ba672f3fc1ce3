/* The two streams of peer.proto, as a standby gets them. */
#ifndef RPC_PEER_CALLS_H
#define RPC_PEER_CALLS_H

#include "server/rpc/call.h"

call_step on_log_request, on_beat_request;

#endif
