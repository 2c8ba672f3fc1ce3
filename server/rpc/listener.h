/* Takes each new call, checks who it is from, and hands it to its method. */
#ifndef RPC_LISTENER_H
#define RPC_LISTENER_H

#include "server/rpc/call.h"

/* Waits for one more call, and from then on keeps one waiting in its place. */
void listener_accept(struct listener *listener);

#endif
