/* The way of an operation's request, from its bytes to its reply's, on a unary call or a stream. */
#ifndef RPC_REQUESTS_H
#define RPC_REQUESTS_H

#include "server/rpc/call.h"

call_step on_unary_request, on_stream_request;

#endif
