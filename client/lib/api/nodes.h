/* Who is what in a managed cluster, and whether it is settled, judged from a survey. */
#ifndef LIB_NODES_H
#define LIB_NODES_H

#include <paramd.h>

#include "proto/operations.h"

/* NULL gives NULL. False if memory has run out. */
bool replication_read(const Paramd__Replication *given, struct arena *arena,
                      const struct paramd_replication **out);

/* The first of the shard's nodes that has the role, or NULL. */
const struct paramd_node *nodes_find_role(const struct paramd_node_listing *listing, size_t shard,
                                          enum paramd_role role);

/* Those that answer and are not draining: all, or only the spares. */
size_t nodes_count_usable(const struct paramd_node_listing *listing, bool only_spares);

#endif
