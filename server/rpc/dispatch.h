/* What every request goes through on the way to its handler. */
#ifndef RPC_DISPATCH_H
#define RPC_DISPATCH_H

#include "server/rpc/service.h"

/* Needs the request and its input. Makes the reply, or fails with the error. */
bool service_handle(struct exchange *exchange, enum operation_id operation);

#endif
