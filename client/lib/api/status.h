/* Asks every shard how it is, and accepts a loss that they report, on the caller's thread. */
#ifndef LIB_STATUS_H
#define LIB_STATUS_H

#include <paramd.h>

/* As paramd_status, with another timeout than the client's. */
enum paramd_code status_ask(paramd_client *client, double timeout,
                            struct paramd_cluster_status **status, struct paramd_error *error);

#endif
