/* The life of a managed cluster's node: from waiting for etcd, to handing over. */
#ifndef SERVER_MANAGED_H
#define SERVER_MANAGED_H

#include "server/launch.h"

/* Until SIGTERM or SIGINT. */
bool managed_run(const struct launch *launch, struct error *error);

#endif
