#ifndef LIB_CLUSTER_H
#define LIB_CLUSTER_H

#include "client/lib/api/client.h"

/* Adopts the seed's view of the cluster, or checks that a shard's agrees with it. */
bool cluster_accept(struct cluster *cluster, uint32_t shard, const Paramd__HelloReply *hello,
                    struct error *error);

#endif
